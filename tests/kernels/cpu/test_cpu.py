"""What is particular to the CPU variants: their machine code, their cache and their threads."""

import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import torch
from numba.core.dispatcher import Dispatcher

import warptune
from tests.kernels.test_contract import space_of
from tests.processes import environment
from warptune.tuner.measure.verification import Fixture

PACKED = {
    "x86_64": r"\bv?(add|mul|fmadd\d+|cmp\w*)p[sd]\b",
    "aarch64": r"\bf(add|mul|mla|cm\w+)\s+v\d+\.(4s|2d)",
}


def run_default(name, text):
    space = space_of(name, text, "cpu")
    fixture = Fixture(space.kernel, space.problem, "cpu", seed=0)
    return fixture.fault(
        fixture.bind(space.variants["threaded"].launch, next(space.ranked("threaded")).knobs)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("scan", "shape=1000"),
        ("linear_recurrence", "shape=9x100 dim=0"),
        ("reduce", "shape=1000"),
        ("reduce", "shape=1000 op=argmax"),
        ("dots", "shape=1000"),
        ("window_sum", "shape=1000 radius=5"),
        ("stencil", "shape=1000 footprint=3"),
        ("galerkin_matvec", "rows=8 variables=2 degree=2"),
    ],
)
def test_the_body_is_vector_arithmetic(name, text, monkeypatch):
    jobs = []
    call = Dispatcher.__call__
    monkeypatch.setattr(Dispatcher, "__call__", lambda *arguments: jobs.append(arguments) or call(*arguments))
    assert run_default(name, text) is None
    loop, *arguments = jobs[0]
    # Code that came from the disk cache cannot be inspected.
    fresh = numba.jit(**loop.targetoptions)(loop.py_func)
    fresh.compile(signature := tuple(map(numba.typeof, arguments)))
    assert re.search(PACKED[platform.machine()], fresh.inspect_asm(signature))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("scan", "shape=8388615"),
        ("scan", "shape=8388615 reverse=1 exclusive=1"),
        ("window_sum", "shape=8388615 radius=2"),
        ("stencil", "shape=2051x4099 footprint=3x3"),
    ],
)
def test_outputs_that_are_written_past_the_cache(name, text):
    assert run_default(name, text) is None


@pytest.mark.slow
def test_a_second_process_compiles_nothing():
    code = (
        "import torch, warptune; from warptune.kernels.reduction.cpu import _multiplier; "
        "warptune.dot(*torch.ones(2, 9)); print(len(_multiplier(((0, 1),), 16).stats.cache_misses))"
    )
    runs = [
        subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True) for _ in range(2)
    ]
    assert runs[1] == "0\n"


@pytest.mark.slow
@pytest.mark.parametrize("device", ["numba"], indirect=True)
def test_deterministic_bits_do_not_depend_on_the_thread_count(device, monkeypatch):
    x, results = torch.randn(3_000_000) * 10.0 ** torch.randint(-4, 5, (3_000_000,)), []
    for count in (1, 5):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=count: count)
        results.append(
            torch.cat([warptune.scan(x, deterministic=True), warptune.dots([(x, x)], deterministic=True)])
        )
    assert torch.equal(*results)


@pytest.mark.parametrize("device", ["numba"], indirect=True)
def test_callers_on_several_threads_share_the_pool(device):
    x = torch.ones(2**20)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: warptune.scan(x)[-1].item(), range(40))) == {2**20}
