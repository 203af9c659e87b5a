from tests.service.dashboard.reading import Page
from tests.service.seeding import H100
from warptune.kernels.core import registry


def test_a_job_is_submitted_from_the_form_and_a_refusal_keeps_what_was_typed(site, client):
    form = {"kernel": "scan", "device": H100.id, "of.dim": "0", "sweep": "shape=8,8 2^10", "trials": "5"}

    def send(**changes):
        return site.post("/jobs", data={f"new.{name}": value for name, value in (form | changes).items()})

    for changes, cause in [
        ({"trials": "many"}, "trials='many' is not a whole number."),
        ({"trials": "9999"}, "trials: Input should be less than or equal to 2000."),
        ({"seconds": "nan"}, "seconds: Input should be a finite number"),
        ({"sweep": "shape"}, "is no line of a sweep"),
        ({"sweep": "shape=64,128,256"}, "sweeps one value"),
        ({"sweep": "shape='0"}, "No closing quotation"),
        ({"of.shape": "4"}, "in both the problem and the sweep"),
        ({"kind": "bench"}, "takes no trials"),
    ]:
        page, typed = Page(send(**changes), 422), form | changes
        assert cause in page.text("[role=alert]")
        assert (page.value("new.of.dim"), page.text("textarea")) == (typed["of.dim"], typed["sweep"])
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
    assert Page(site.post(page.url, data={"again": ""})).text("#state") == "waiting"
    again = next(client.jobs(state="waiting"))
    assert ([x.problem for x in again.tasks], again.trials) == ([x.problem for x in job.tasks], 5)


def test_each_kernels_form_has_its_fields_and_an_example_that_is_taken(site, client):
    for kernel in (item for item in client.kernels() if item.name in registry.BUILT_IN):
        page = Page(site.get("/jobs", params={"new.kernel": kernel.name}))
        inputs = [x["name"] for x in page.soup.select("#takes :is(input, select)")]
        assert inputs == [f"new.of.{field.name}" for field in kernel.fields]
        example = dict(word.split("=") for word in page.text("#takes .pairs").split())
        if kernel.name == "general_stencil" and not example:  # examples are winners, and it ships none
            example = {"shape": "8x64x64", "footprint": "3x3", "steps": "4"}
        form = {f"new.of.{name}": value for name, value in example.items()}
        sent = site.post("/jobs", data=form | {"new.kernel": kernel.name, "new.device": "H100"})
        assert Page(sent).text("#state") == "waiting"
    linked = Page(site.get("/jobs", params={"new.kernel": "stencil", "new.problem": "footprint=3x3"}))
    assert linked.value("new.of.footprint") == "3x3"
