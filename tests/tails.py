"""A kernel for 2 x whose fast config drops the last n % 64 elements, and a tune that needs no worker."""

import time
from concurrent.futures import Future
from dataclasses import dataclass, replace
from types import SimpleNamespace

import torch

import warptune
from warptune import api, source
from warptune.service import tuning
from warptune.tuner.backends import devices
from warptune.tuner.measure.engine import Compiler
from warptune.tuner.measure.local import LocalRunner
from warptune.tuner.records import Trial

calls = []


@dataclass(frozen=True)
class Length:
    n: int


def twice(problem, x, out, *, tail):
    calls.append((tail, problem.n))
    count = problem.n - problem.n % 64 * (tail == "dropped")
    time.sleep(0.001 * (tail == "kept"))
    torch.mul(x[:count], 2, out=out[:count])


def declare(name, **changes):
    kernel = warptune.Kernel(
        name=name,
        problem=Length,
        describe=lambda x: Length(len(x)),
        inputs=lambda p, device: (torch.rand(p.n, device=device) + 1,),
        output=lambda p, device: torch.zeros(p.n, device=device),
        reference=lambda p, x: 2 * x.double(),
        bytes=lambda p: 8 * p.n,
    )
    return replace(kernel, **changes)


def variant(*tails, **changes):
    return warptune.Variant(name="twice", launch=twice, knobs={"tail": tails}, backend="cpu", **changes)


warptune.register(declare("tails"), variant("kept", "dropped"))
warptune.register(declare("tails_first"), variant("dropped", "kept"))
warptune.register(declare("tails_promised"), variant("kept", "dropped", any_size=True))
warptune.register(declare("tails_alone"), variant("dropped"))


class _NothingToCompile(Compiler):
    def submit(self, space, config):
        (future := Future()).set_result(Trial(config))
        return future


def forget():
    """As a new process has it."""
    calls.clear()
    for clear in api.on_tuned:
        clear()


def tune(kernel, problem, **options):
    """`warptune.tune` in this process."""
    local, runner = devices.cpu(), LocalRunner("cpu")
    runner.deadline_s = 20.0
    session = SimpleNamespace(local=local, device=local.device, compiler=_NothingToCompile(), runner=runner)
    problem = {"n": problem} if isinstance(problem, int) else problem
    try:
        return tuning.tune(source.current(), session, tuning.Order.of(kernel, problem, local, **options))
    finally:
        forget()


def launch(kernel, n):
    """Checks the result, and gives the configs that ran, the one on the caller's data last."""
    calls.clear()
    x = torch.rand(n) + 1
    assert torch.equal(warptune.launch(kernel, x), 2 * x)
    return [tail for tail, _ in calls]
