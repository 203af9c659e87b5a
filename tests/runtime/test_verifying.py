"""The check that a call makes of a user's config, beyond what tests/source holds every source to."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import warptune
from tests import tails
from tests.tails import declare, launch, tune, variant
from warptune import source
from warptune.runtime import choosing, dispatch
from warptune.tuner.measure.local import LocalRunner


@pytest.fixture(autouse=True)
def _new_process():
    tails.forget()


def test_the_untuned_choice_is_checked_too():
    with pytest.warns(RuntimeWarning, match="set aside") as caught:
        assert launch("tails_first", 1000) == ["dropped", "kept", "kept"]
    assert caught[0].filename == tails.__file__


def test_a_warm_call_checks_and_looks_up_nothing(monkeypatch):
    launch("tails", 1000)
    monkeypatch.setattr(dispatch, "Choosing", None)
    assert launch("tails", 1000) == ["kept"]


def test_a_check_leaves_the_callers_random_numbers_and_modes_alone():
    def inputs(problem, device):
        return (torch.rand(problem.n, device=device) + random.random() + np.random.rand(),)

    def reference(problem, x):
        return (2 * torch.eye(problem.n)) @ x  # in bfloat16 under the caller's autocast

    kernel = warptune.register(declare("tails_random", inputs=inputs, reference=reference), variant("kept"))
    draws = []
    for call in (lambda: None, lambda: warptune.launch(kernel, torch.ones(100))):
        torch.manual_seed(5), random.seed(5), np.random.seed(5)
        with torch.inference_mode(), torch.autocast("cpu"):
            call()
        draws.append((torch.rand(1).item(), random.random(), np.random.rand()))
    assert (draws[0], len(tails.calls)) == (draws[1], 2)


def test_the_callers_default_dtype_fails_no_config():
    output = lambda p, device: torch.empty(p.n, device=device, dtype=torch.float32)  # noqa: E731
    square = warptune.Variant(name="square", launch=lambda p, x, out: out.copy_(x * x), backend="cpu")
    kernel = warptune.register(
        declare("squares", output=output, reference=lambda p, x: x.double() ** 2), square
    )
    x = torch.rand(1000)
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert torch.equal(warptune.launch(kernel, x), x * x)
    finally:
        torch.set_default_dtype(torch.float32)


def test_without_memory_for_a_check_the_untuned_choice_runs(monkeypatch):
    def no_room(*_):
        raise torch.OutOfMemoryError("no room")

    tune("tails", 1024)
    monkeypatch.setattr(LocalRunner, "prepare", no_room)
    with pytest.warns(RuntimeWarning, match="cannot check tails n=1000, so it runs untuned") as caught:
        assert [launch("tails", 1000), launch("tails", 1000), launch("tails", 1024)] == [["kept"]] * 2 + [
            ["dropped"]
        ]
    assert len(caught) == 1


def test_during_a_capture_the_untuned_choice_runs_and_a_later_call_checks(monkeypatch):
    def capturing(self, *arguments, real=choosing.Choosing.__init__):
        real(self, *arguments)
        self._capturing = True

    tune("tails", 1024)
    with monkeypatch.context() as patch:
        patch.setattr(choosing.Choosing, "__init__", capturing)
        assert [launch("tails", 2048), launch("tails", 1024)] == [["kept"], ["dropped"]]
    assert launch("tails", 2048) == ["dropped", "dropped"]


def test_an_exception_bars_a_config_in_this_process_alone():
    def needy(problem, x, out, *, tail):
        if tail == "dropped":
            raise ImportError("not on this machine")
        tails.twice(problem, x, out, tail=tail)

    knobs = {"tail": ["dropped", "kept"]}
    warptune.register(
        declare("tails_needy"), warptune.Variant(name="v", launch=needy, knobs=knobs, backend="cpu")
    )
    with pytest.warns(RuntimeWarning, match="not on this machine"):
        assert launch("tails_needy", 64) == ["kept", "kept"]
    assert [r.status for r in source.database().catalog.store.results({}, winning=False, limit=9)] == ["ok"]


@dataclass(frozen=True)
class Kind:
    kind: str


@dataclass(frozen=True)
class Box:
    value: object


def test_equal_values_of_other_types_never_share_a_launch():
    seen = []
    kernel = warptune.Kernel(
        name="echo",
        problem=Kind,
        describe=lambda x, value=None, option=None: Kind(repr((value, option))),
        inputs=lambda p, device: (torch.ones(1, device=device), 0),
        output=lambda p, device: torch.empty(1, device=device),
        reference=lambda p, x, value: x,
        bytes=lambda p: 8,
    )
    note = warptune.Variant(name="v", launch=lambda p, *_: seen.append(p.kind), backend="cpu", any_size=True)
    warptune.register(kernel, note)
    plain = [1, 1.0, True, np.int32(1), np.float32(1), 0.0, -0.0]
    values = [wrap(x) for wrap in (lambda x: x, lambda x: (x,), lambda x: frozenset([x]), Box) for x in plain]
    for value in values * 2:
        warptune.launch(kernel, torch.ones(1), value)
        warptune.launch(kernel, torch.ones(1), None, option=value)
        assert seen[-2:] == [repr((value, None)), repr((None, value))]


def test_a_method_of_the_problem_counts_among_the_checks():
    def checks(factor):
        @dataclass(frozen=True)
        class Scaled:
            n: int
            scale = property(lambda _: factor)

        return declare("scaled", problem=Scaled, reference=lambda p, x: p.scale * x).checks

    assert checks(2) == checks(2) != checks(3)


@pytest.mark.slow
def test_with_real_workers_a_failed_config_stays_out_of_its_bucket():
    assert warptune.tune("tails", {"n": 1024}).config == {"tail": "dropped"}
    assert [failure.config for failure in warptune.tune("tails", {"n": 1008}).failures] == [
        {"tail": "dropped"}
    ]
    assert [launch("tails", 1024), launch("tails", 1008)] == [["dropped"], ["kept"]]
