from tests.service.dashboard.reading import Page
from tests.service.seeding import H100


def test_a_job_is_submitted_from_the_form_and_a_refusal_keeps_what_was_typed(site, client):
    form = {"kernel": "scan", "device": H100.id, "problem": "dim=0", "sweep": "shape=8,8 2^10", "trials": "5"}

    def send(**changes):
        return site.post("/jobs", data={f"new.{name}": value for name, value in (form | changes).items()})

    for changes, cause in [
        ({"trials": "many"}, "trials='many' is not a whole number."),
        ({"trials": "9999"}, "trials: Input should be less than or equal to 2000."),
        ({"seconds": "nan"}, "seconds: Input should be a finite number"),
        ({"sweep": "shape"}, "is no line of a sweep"),
        ({"sweep": "shape=64,128,256"}, "sweeps one value"),
        ({"problem": "dim='0"}, "No closing quotation"),
        ({"problem": "shape=4"}, "in both the problem and the sweep"),
        ({"kind": "bench"}, "takes no trials"),
    ]:
        page, typed = Page(send(**changes), 422), form | changes
        assert cause in page.text("[role=alert]")
        assert (page.value("new.problem"), page.text("textarea")) == (typed["problem"], typed["sweep"])
    assert list(client.jobs()) == []
    page = Page(send(fresh="on"))
    (job,) = client.jobs()
    assert ([task.problem["shape"] for task in job.tasks], job.trials, job.fresh) == (
        [(8, 8), (1024,)],
        5,
        True,
    )
    assert "No worker for h100-80gb-hbm3" in page.text()
    assert "Cancelled by localhost" in Page(site.post(page.url)).text()
    assert [
        len(Page(site.get(f"/jobs?state={state}")).rows("job-table")) for state in ("cancelled", "done")
    ] == [1, 0]
