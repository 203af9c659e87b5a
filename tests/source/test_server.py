"""What only a server has to do: be away, refuse a token, and serve programs that share a kernel's name."""

import json
import socket
import subprocess
import sys

import pytest

import warptune
from tests import tails
from tests.processes import ROOT, environment
from tests.service.seeding import CARD, SAXPY, timing
from tests.tails import launch, tune
from warptune import source
from warptune.kernels.core.errors import NoConfigError
from warptune.service.store import tokens


@pytest.fixture
def remote(url, tmp_path, monkeypatch):
    monkeypatch.setenv("WARPTUNE_URL", url)
    monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path}/mine.db")
    tails.forget()


def test_no_config_has_a_status_of_its_own(remote, http):
    with pytest.raises(NoConfigError):
        tune("tails_alone", 1008)
    replies = [
        http.get("best", params={"kernel": name, "n": 1008, "device": "cpu"})
        for name in ("tails_alone", "tials")
    ]
    assert [reply.status_code for reply in replies] == [409, 404]


def test_a_read_token_keeps_its_checks_here_without_a_warning(remote, store, monkeypatch, recwarn):
    tune("tails", 1024)
    monkeypatch.setenv("WARPTUNE_TOKEN", tokens.create(store, "production", "read"))
    assert launch("tails", 1000) == ["dropped", "kept", "kept"]
    assert ["set aside" in str(item.message) for item in recwarn] == [True]
    tails.forget()
    assert launch("tails", 1000) == ["kept"]
    assert {result.problem["n"] for result in store.results({}, winning=False, limit=99)} == {1024}


def test_while_it_is_away_this_machines_results_serve(remote, monkeypatch):
    tune("tails", 1024)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("WARPTUNE_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        with pytest.warns(RuntimeWarning, match="goes on without it") as caught:
            assert [launch("tails", 1024), launch("tails", 2048)] == [["dropped"], ["dropped"] * 2]
    assert len(caught) == 1


def test_a_tune_warns_when_another_has_set_a_winner_meanwhile(remote, monkeypatch, tmp_path):
    send = source.ServerSource.send

    def after_a_teammate(self):
        monkeypatch.setattr(source.ServerSource, "send", send)
        monkeypatch.setenv("WARPTUNE_DB", f"sqlite:///{tmp_path}/theirs.db")
        theirs.append(tune("tails", 1024))
        send(self)

    theirs = []
    monkeypatch.setattr(source.ServerSource, "send", after_a_teammate)
    with pytest.warns(RuntimeWarning, match="set its winner meanwhile"):
        assert tune("tails", 1024).measured.id == theirs[0].measured.id


@pytest.mark.parametrize(
    "second",
    [
        {"variants": [{"name": "blocked", "knobs": {"threads": [1, 2]}}]},
        {"variants": [{"name": "blocked", "knobs": {"block": [2, 3]}}]},
        {"variants": [{"name": "tiled", "knobs": {"block": [128, 256]}}]},
        {"fields": [{"name": "m", "type": "int"}]},
    ],
    ids=["other knobs", "other values", "another variant", "other fields"],
)
def test_a_second_program_under_one_name_ends_no_answer_of_the_first(client, second):
    client.register(SAXPY)
    client.upload("saxpy", CARD, [timing(128, 2.0), timing(256, 1.0)])
    described = client.register(SAXPY | second)
    variant, problem = described.variants[0], {described.fields[0].name: 2000}
    config = {knob: values[0] for knob, values in variant.knobs.items()}
    client.upload(
        "saxpy", CARD, [{"problem": problem, "variant": variant.name, "config": config, "time_us": 0.5}]
    )
    client.upload("saxpy", CARD, [timing(512, 3.0, n=4000)])
    answers = [client.best("saxpy", asked, device="A100") for asked in ({"n": 1000}, problem, {"n": 4000})]
    assert [(x.config, x.match) for x in answers] == [
        (c, "exact") for c in ({"block": 256}, config, {"block": 512})
    ]


def test_tokens_that_share_a_name_and_a_problem_each_get_their_own(url, store):
    ann, bob = (warptune.Client(url, tokens.create(store, name, "write")) for name in ("ann", "bob"))
    for client, blocks in ((ann, [128, 256]), (bob, [256, 512])):
        client.register(SAXPY | {"variants": [{"name": "blocked", "knobs": {"block": blocks}}]})
    ann.upload("saxpy", CARD, [timing(128, 2.0), timing(256, 3.0)])
    bob.upload("saxpy", CARD, [timing(256, 1.0), timing(512, 4.0)])
    assert [x.best("saxpy", {"n": 1000}, device="A100").config["block"] for x in (ann, bob, ann)] == [
        128,
        256,
        128,
    ]


def test_a_new_source_is_stale_and_the_old_one_can_still_be_named(client):
    for version in ("1", "2"):
        client.register(
            SAXPY | {"variants": [{"name": "blocked", "knobs": {"block": [128, 256]}, "source": version}]}
        )
    client.upload("saxpy", CARD, [timing(128, 1.0)], source="1")
    matches = [
        client.best("saxpy", {"n": 1000}, device="A100", source=version).match for version in (None, "1", "2")
    ]
    assert matches == ["stale", "exact", "stale"]


HEAVY = """
import json, sys, warptune
from warptune.cli import app
try:
    {}
except warptune.WarptuneError as error:
    print(error)
print(json.dumps(sorted({{"torch", "triton", "numba", "optuna"}} & set(sys.modules))))
"""


def loaded_by(*statements):
    script = HEAVY.format("; ".join(statements))
    *printed, last = subprocess.check_output(
        [sys.executable, "-c", script], env=environment(), cwd=ROOT, text=True
    ).splitlines()
    return "\n".join(printed), json.loads(last)


def command(line):
    return f"app({line.split()}, standalone_mode=False)"


def test_asking_a_server_loads_no_compiler_and_no_sampler(remote, url, tmp_path):
    printed, loaded = loaded_by(
        command("best scan shape=2^27 --device H100"),
        command("best scan shape=64"),
        *map(command, ("kernels", "kernels scan", "devices", "regressions")),
        "warptune.best('reduce', {'shape': (8, 9)}, device='cpu')",
        f"print(warptune.Client({url!r}).best('scan', {{'shape': 99}}, device='RTX 4090').device)",
    )
    assert (loaded, printed.count("match:"), printed.endswith("geforce-rtx-4090")) == ([], 2, True)
    assert not (tmp_path / "mine.db").exists()


@pytest.mark.parametrize("line", ["best sacn n=1", "tune sacn n=1", "kernels sacn", "pin sacn n=1"])
def test_a_mistyped_kernel_is_refused_before_anything_heavy_loads(line):
    printed, loaded = loaded_by(command(line))
    assert (loaded, "There is no kernel 'sacn'; the kernels are dot," in printed) == ([], True)
