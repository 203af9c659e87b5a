"""What a server is asked in vain, and the page that lists it."""

import pytest

import warptune
from tests.conftest import both_databases
from tests.service.dashboard.reading import Page
from tests.service.dashboard.world import HOSTILE
from tests.service.seeding import CARD, H100, H200, SAXPY, serial, store_winner, timing
from warptune.service import limits
from warptune.service.jobs import submissions
from warptune.service.store import demand
from warptune.service.store.database import StoreError


def key(n):
    return "scan", H100.id, (("shape", (n, 8)),)


def test_every_route_counts_and_a_tuned_problem_leaves_the_list(site, store, client, url, monkeypatch):
    assert "has not been asked" in Page(site.get("/untuned")).text()
    store_winner(store, {"shape": "64x1024"}, serial(1024))
    for shape in ("65x1024", "64x1024", "66x1024", "66x1024", "66,1024"):
        client.best("scan", {"shape": shape}, device="H100")
    client.best("scan", {"shape": "67x1024"}, device="sm_90")
    client.best_many([{"kernel": "scan", "problem": {"shape": "65x1024"}, "device": "H100"}] * 2)
    monkeypatch.setenv("WARPTUNE_URL", url)
    warptune.best("scan", {"shape": "65x1024"}, device="H100")
    rows = [row.split() for row in Page(site.get("/untuned")).rows("untuned")]
    assert [(row[1], row[-6]) for row in rows] == [("shape=65x1024", "4"), ("shape=66x1024", "3")]
    store_winner(store, {"shape": "65x1024"}, serial(1024))
    assert len(Page(site.get("/untuned")).rows("untuned")) == 1


def test_the_buttons_tune_what_was_shown_and_a_worker_can_run(site, client):
    client.register(SAXPY)
    client.upload("saxpy", CARD, [timing(128, 5.0)])
    client.best("saxpy", {"n": 77}, device="A100")
    for shape in ("65x1024", "66x1024"):
        client.best("scan", {"shape": shape, "op": "max"}, device="H100")
    page = Page(site.get("/untuned"))
    assert "Its own program tunes it" in page.rows("untuned")[0]
    form = form_of(page)
    assert Page(site.post("/untuned", data=form | {"row": "2"})).text("#state") == "waiting"
    assert [(x.tasks[0].problem["shape"], x.tasks[0].problem["op"]) for x in client.jobs()] == [
        ((66, 1024), "max")
    ]
    assert len(Page(site.post("/untuned", data=form | {"row": "all"})).rows("job-table")) == 2
    assert "names no problem" in Page(site.post("/untuned", data=form | {"row": "0"}), 422).text()


def form_of(page):
    return {item["name"]: item["value"] for item in page.soup.select("main input")}


def test_a_problem_that_no_job_can_tune_says_why_and_is_offered_nowhere(site, client):
    shape, device, why = "333x777", "A100", "No worker has run on a100-sxm4-80gb"
    asked = {"kernel": "scan", "shape": shape, "device": device}
    site.get("/api/v1/best", params=asked)
    job = {"kernel": "scan", "problem": {"shape": shape}, "device": device}
    assert site.post("/api/v1/jobs", json=job).is_client_error
    page = Page(site.get("/untuned"))
    assert (why in page.rows("untuned")[0], page.soup.select("main button")) == (True, [])
    lookup = site.get("/kernel", params={"kernel": "scan", "for.shape": shape, "for.device": device})
    search = site.get("/search", params={"kernel": "scan", "problem": f"shape={shape}", "device": device})
    assert "new.kernel" not in lookup.text + Page(search).soup.decode()

    client.best("scan", {"shape": "65x1024"}, device="H100")
    done = Page(site.post("/untuned", data=form_of(Page(site.get("/untuned"))) | {"row": "all"}))
    assert done.text("#state") == "waiting"


def test_a_job_is_offered_only_for_a_problem_that_fits_the_device(site):
    def offered(shape):
        asked = {"kernel": "scan", "problem": f"shape={shape}", "device": "H100"}
        return "So does a job" in Page(site.get("/search", params=asked)).text()

    assert (offered("333x777"), offered("333x2^28")) == (True, False)


@pytest.mark.parametrize(
    ("cause", "status", "why"),
    [
        ({"device.1": "a100-sxm4-80gb"}, 404, "There is no device"),
        ({"kernel.1": HOSTILE}, 422, HOSTILE),
        ({"problem.1": "shape='"}, 422, "No closing quotation"),
        (StoreError("secret"), 503, "cannot use its database"),
        (ZeroDivisionError("secret"), 500, "its log has the cause"),
    ],
)
def test_a_refused_row_stops_no_other_and_is_reported(site, client, monkeypatch, cause, status, why):
    def submit(catalog, form, by, real=submissions.submit):
        if isinstance(cause, Exception) and form.problem["shape"] == "66x1024":
            raise cause
        return real(catalog, form, by)

    monkeypatch.setattr(submissions, "submit", submit)
    form = {}
    for row in range(3):
        form |= {
            f"kernel.{row}": "scan",
            f"device.{row}": H100.id,
            f"problem.{row}": f"shape={65 + row}x1024",
        }
    form |= cause if isinstance(cause, dict) else {}
    alone = Page(site.post("/untuned", data=form | {"row": "1"}), status)
    assert (alone.text("main [role=alert]"), list(client.jobs())) == ("0 queued, 1 refused.", [])
    page = Page(site.post("/untuned", data=form | {"row": "all"}))
    assert sorted(job.tasks[0].problem["shape"][0] for job in client.jobs()) == [65, 67]
    assert page.text("main [role=alert]") == "2 queued, 1 refused."
    assert why in page.rows("outcomes")[0]
    assert ("secret" in page.text(), page.soup.select("main img")) == (False, [])
    assert Page(site.get(page.link("Queued"))).text("#state") == "waiting"


def test_one_full_queue_does_not_keep_jobs_from_another(site, store, client, monkeypatch):
    monkeypatch.setattr(limits, "QUEUE", 1)
    store_winner(store, {"shape": 64}, serial(512), device=H200)
    for shape, device in [("65x1024", "H100")] * 3 + [("66x1024", "H100")] * 2 + [("67x1024", "H200")]:
        client.best("scan", {"shape": shape}, device=device)
    page = Page(site.post("/untuned", data=form_of(Page(site.get("/untuned"))) | {"row": "all"}))
    assert all(word in page.rows("outcomes")[0] for word in ("shape=66x1024", "no room"))
    assert sorted(job.device for job in client.jobs()) == [H100.id, H200.id]


@both_databases
def test_counts_add_up_across_servers_and_stay_within_bounds(store, monkeypatch):
    monkeypatch.setattr(demand, "KEPT", 3)
    monkeypatch.setattr(demand, "MOST_PENDING", 6)
    for server in (demand.Demand(store.database), demand.Demand(store.database)):
        for n in range(100):
            for asked in (key(0), key(n + 1), ("scan", H100.id, (("text", "x" * 5000),))):
                server.count(asked)
        assert len(server.listed()) <= 12
        server.flush()
    listed = demand.Demand(store.database).listed()
    assert (listed[0].key, listed[0].count, len(listed) <= 6) == (key(0), 200, True)


def test_counts_outlast_a_database_that_is_away(store):
    def refuse(_):
        raise StoreError("away")

    (server := demand.Demand(store.database)).count(key(1))
    store.database.before_write = refuse
    with pytest.raises(StoreError):
        server.flush()
    store.database.before_write = None
    server.flush()
    assert [item.count for item in demand.Demand(store.database).listed()] == [1]
