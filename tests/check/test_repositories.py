"""Which checkouts share a history, with real git repositories. `check --from` keeps it quick."""

import sqlite3
from contextlib import chdir, closing

import pytest

from tests.check.project import Project
from tests.check.test_from_tools import check, google
from tests.conftest import both_databases
from tests.service import histories
from tests.service.conftest import serve, store, url  # noqa: F401
from tests.service.history.test_projects import SHARED, times
from tests.service.store.test_maintenance import command, restored
from warptune.check.repository import Repository
from warptune.service.history import regressions, runs
from warptune.service.store import tokens
from warptune.service.store.results import Store

UPSTREAM = "https://example.com/team/kernels.git"


@pytest.fixture
def new(tmp_path):
    def make(folder, remote=None, top=None):
        project = Project(tmp_path / folder)
        (project.folder / "README").write_text(folder)
        if top is not None:
            project.suite(top=top)
        if remote:
            project.git("remote", "add", "origin", remote)
        project.commit()
        return project

    return make


def clone(project, name, remote=None, *options):
    folder = project.folder.parent / "copies" / name
    project.git("clone", *options, project.folder.as_uri(), folder)
    if remote:
        project.git("-C", folder, "remote", "set-url", "origin", remote)
    return folder


def judged(folder, time_ns, *words, code=0):
    with chdir(folder):
        run, cases = check(google(a=time_ns), *words, code=code)
    return run["project"], cases["a"]["verdict"]


@both_databases
@pytest.mark.parametrize("top", [None, 'name = "kernels/gpu"'])
def test_repositories_with_one_name_keep_apart(database, new, top):
    ours, theirs = new("a/kernels", top=top), new("b/kernels", top=top)
    assert judged(ours.folder, 200) == ("kernels", "new")
    with chdir(theirs.folder):
        assert "another repository's" in check(google(a=260), code=0)[1]["a"]["notes"][0]
    assert judged(ours.folder, 200) == ("kernels", "pass")
    assert judged(theirs.folder, 260) == ("kernels-2", "pass")
    assert judged(ours.folder, 260, code=1) == ("kernels", "regression")
    assert judged(theirs.folder, 200, "--project", "kernels") == ("kernels", "pass")


def test_shallow_checkouts_of_two_repositories_keep_apart_and_their_clones_find_them(new):
    ours, theirs = new("a/x"), new("b/x")
    places = [(ours, UPSTREAM, 200, "kernels"), (theirs, UPSTREAM.replace("team", "other"), 260, "kernels-2")]
    for verdict in ("new", "pass"):
        for project, remote, time_ns, name in places:
            project.commit(), project.commit()
            assert judged(clone(project, verdict, remote, "--depth=1"), time_ns) == (name, verdict)
    for project, _, time_ns, name in places:
        fork = clone(project, "fork", f"git@example.com:{name}-fan/kernels")
        assert judged(fork, time_ns) == (name, "pass")


@pytest.mark.parametrize("remote", [None, UPSTREAM])
def test_clones_forks_shallow_checkouts_and_worktrees_share(new, remote):
    ours = new("a/kernels", remote)
    behind = clone(ours, "behind", "https://example.com/bo/kernels")
    ours.commit()
    judged(ours.folder, 200)
    ours.commit()
    copies = [
        behind,
        clone(ours, "plain"),
        clone(ours, "renamed", "https://example.com/ann/kernels-fork"),
        clone(ours, "shallow fork", "https://example.com/cy/kernels", "--depth=1"),
    ]
    ours.commit()
    copies.append(clone(ours, "ci", remote and "ssh://git@Example.com:22/team/kernels", "--depth=1"))
    ours.git("worktree", "add", tree := ours.folder.parent / "topic")
    for folder in [*copies, tree]:
        assert judged(folder, 260, "--no-record", code=1) == ("kernels", "regression"), folder


def test_a_rewritten_history_carries_on_and_a_template_joins_nothing(new):
    ours = new("a/kernels", UPSTREAM)
    other = clone(ours, "speech", "https://example.com/team/speech")
    ours.commit()
    judged(ours.folder, 200)
    assert judged(other, 260) == ("speech", "new")
    ours.git("checkout", "--orphan", "again")
    ours.commit()
    ours.git("branch", "-M", "main")
    assert judged(ours.folder, 200) == ("kernels", "pass")


@pytest.mark.parametrize(
    "spelling",
    [
        "https://ann:s3cr@t@example.com/team/kernels/",
        "git@example.com:team/kernels.git",
        "example.com:/Team/kernels",
        "git+ssh://example.com:2222/team/kernels.git",
    ],
)
def test_an_address_is_the_same_however_it_is_spelt(new, spelling):
    assert Repository(new("a", spelling).folder).address == "example.com/team/kernels"


def test_only_a_token_that_may_record_claims_a_name(new, store, url, monkeypatch):  # noqa: F811
    monkeypatch.setenv("WARPTUNE_URL", url)
    for scope, folder in (("read", "a/kernels"), ("ci", "b/kernels")):
        monkeypatch.setenv("WARPTUNE_TOKEN", tokens.create(store, scope, scope))
        assert judged(new(folder).folder, 200, code=2 * (scope == "read"))[0] == "kernels"


@pytest.mark.parametrize("depth", [[], ["--depth=1"]])
def test_unclaimed_runs_stay_with_the_repository_that_wrote_them(new, store, depth):  # noqa: F811
    ours, theirs = new("a/kernels"), new("b/kernels")
    runs.record(store, histories.run(0, histories.case(100), suite="kernels", commit=ours.commit()), "ci")
    ours.commit(), ours.commit()
    assert judged(theirs.folder, 260)[0] == "kernels-2"
    assert judged(clone(ours, "ci", UPSTREAM, *depth), 200)[0] == "kernels"


@both_databases
def test_a_history_that_the_release_kept_for_two_namesakes_is_parted(database, new, tmp_path):
    images, speech = new("a/bench"), new("b/bench")
    released = restored(SHARED, tmp_path)
    with closing(sqlite3.connect(tmp_path / "released.db")) as connection, connection:
        connection.execute("UPDATE runs SET suite = 'bench'")
        for (old,) in connection.execute('SELECT DISTINCT "commit" FROM runs').fetchall():
            commit = (images if old.startswith("i") else speech).commit()
            connection.execute('UPDATE runs SET "commit" = ? WHERE "commit" = ?', (commit, old))
    command(f"copy {database}", released)
    assert [judged(x.folder, 1)[0] for x in (images, speech, images)] == ["bench", "bench-2", "bench"]
    parted = Store(database)
    assert times(parted, project="bench", suite="bench") == [200, 200, 200, 200.5]
    assert times(parted, project="bench-2", suite="bench") == [260, 260]
    false, real = regressions.listed(parted, project="bench-2").items[::-1]
    assert [(x.action, x.by) for x in false.trail] == [("acknowledged", "ann"), ("closed", "warptune")]
    assert (real.state, real.before_us, real.after_us, real.now_us) == ("open", 260, 300, 330)
    parted.database.close()
