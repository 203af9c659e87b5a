"""The real command, from two repositories of one name and on two device models, against one server."""

import os

import pytest

import warptune
from tests.check.project import Project, verdicts
from tests.processes import serving

pytestmark = pytest.mark.slow


def test_two_repositories_and_two_models_keep_their_own_histories(tmp_path, monkeypatch):
    if len(cores := os.sched_getaffinity(0)) < 2:
        pytest.skip("a CPU is a second model with fewer of its cores")
    images, speech = Project(tmp_path / "images"), Project(tmp_path / "speech/images")
    for project, milliseconds in ((images, 2), (speech, 40)):
        project.code(milliseconds={1: milliseconds})
        project.suite(1)
        project.commit()
    with serving() as url:
        monkeypatch.setenv("WARPTUNE_URL", url)
        for project, name in ((images, "images"), (speech, "images-2")):
            run, cases = project.check(code=0)
            assert (run["project"], verdicts(cases)) == (name, {1: "new"})
        images.code(milliseconds={1: 40})
        images.commit()
        os.sched_setaffinity(0, [min(cores)])
        try:
            other, cases = images.check(code=0)
        finally:
            os.sched_setaffinity(0, cores)
        assert (other["device"] != run["device"], verdicts(cases)) == (True, {1: "new"})
        assert verdicts(images.check(code=1)[1]) == {1: "regression"}
        client = warptune.Client(url)
        assert [(item.project, item.device) for item in client.regressions()] == [("images", run["device"])]
        assert speech.cli("regressions", "--project", "images-2").stdout == "No open regressions.\n"

        images.suite((1, "retired = true"))
        images.commit()
        images.check(code=4)
        assert [item.state for item in client.regressions()] == ["closed"]
