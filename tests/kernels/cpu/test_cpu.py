"""What is particular to the CPU variants: their machine code, their cache and their threads."""

import math
import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch
from numba.core.dispatcher import Dispatcher
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

import warptune
from tests.kernels.test_contract import space_of
from tests.processes import environment
from warptune.kernels.cpu import arrays
from warptune.kernels.scan import cpu as cpu_scan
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
        ("scan", "shape=2050x4099 dim=0"),
        ("window_sum", "shape=8388615 radius=2"),
        ("stencil", "shape=2051x4099 footprint=3x3"),
    ],
)
def test_outputs_that_are_written_past_the_cache(name, text):
    assert run_default(name, text) is None


@pytest.mark.slow
def test_a_second_process_compiles_nothing():
    code = (
        "import torch, warptune; from numba.core import event\n"
        "with event.install_recorder('numba:compile') as record:\n"
        "    warptune.dot(*torch.ones(2, 9)); warptune.scan(torch.ones(99))\n"
        "print(len(record.buffer))"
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


on_numba = pytest.mark.parametrize("device", ["numba"], indirect=True)
HALVES = [torch.float16, torch.bfloat16]


class LargestAllocation(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        if isinstance(result, torch.Tensor) and not function.is_view:
            self.size = max(self.size, result.numel())
        return result


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("reduce", "shape=30x31x97 strides=4000x100x1 dtype=bf16"),
        ("reduce", "shape=3x30011 strides=70001x2 dim=1 dtype=bf16"),
        ("reduce", "shape=301x299 strides=310x1 dim=0 dtype=f16 op=mean"),
        ("reduce", "shape=30011x3 strides=4x1 dim=1 dtype=bool"),
        ("reduce", "shape=9001x10 strides=1x9100 dtype=int8 op=argmax"),
        ("dots", "shape=3x30011 strides=30100x1 dtype=bf16"),
        ("scan", "shape=2x45007 strides=100000x2 dtype=bf16 reverse=1"),
        ("scan", "shape=9001x10 strides=11x1 dtype=int8 exclusive=1"),
        ("linear_recurrence", "shape=3x301x99 dim=1 dtype=bf16 gate_strides=0x0x1"),
        ("window_sum", "shape=3x701x45 strides=40000x50x1 dim=1 radius=7 dtype=f16"),
        ("stencil", "shape=30x31x97 strides=4000x100x1 footprint=3x3x3 dtype=bf16 boundary=periodic"),
    ],
)
def test_halves_and_views_are_read_in_place(name, text):
    space = space_of(name, text, "cpu")
    fixture = Fixture(space.kernel, space.problem, "cpu", seed=0)
    run = fixture.bind(space.variants["threaded"].launch, next(space.ranked("threaded")).knobs)
    assert fixture.fault(run) is None
    with LargestAllocation() as largest:
        run()
    assert largest.size < space.problem.numel // 100


@pytest.mark.slow
@on_numba
@pytest.mark.parametrize("dtype", HALVES)
def test_every_half_is_widened_and_rounded_as_by_torch(device, dtype):
    """The sums of neighbours are all ties, and those with a shuffled half are anything else."""
    x = torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)
    for other in (x.roll(1), x[torch.randperm(len(x), generator=torch.Generator().manual_seed(0))]):
        expected = (x.double() + other.double()).to(dtype)
        assert_close(warptune.reduce(torch.stack([x, other]), 0), expected, rtol=0, atol=0, equal_nan=True)


@pytest.mark.slow
@on_numba
def test_float16_without_an_instruction_for_it(device, monkeypatch):
    monkeypatch.setattr(arrays, "_converts_float16", lambda: False)
    x = torch.arange(600, dtype=torch.float16).view(20, 30)[:, 3:]
    assert torch.equal(warptune.scan(x), x.float().cumsum(1).half())


@pytest.mark.slow
@on_numba
def test_sums_of_float32_are_carried_in_float64(device):
    x = torch.ones(20011, 17)
    x[0], x[200:], x[-1] = 2**30, 0, -(2**30)
    assert warptune.reduce(x, 0).tolist() == [199] * 17
    assert warptune.reduce(x.T.contiguous(), 1).tolist() == [199] * 17


@pytest.mark.slow
@on_numba
def test_ties_go_to_the_first_in_row_major_order_on_any_threads(device, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    for shape in ((2, 400_003), (4001, 203)):
        for value in (1, math.nan):
            x = torch.zeros(shape).T
            x[-1, 0] = x[170, 1] = x[171, 0] = value
            assert warptune.reduce(x, op="argmax").item() == 170 * shape[0] + 1
            assert warptune.reduce(x, 0, op="argmax")[:2].tolist() == [171, 170]


@pytest.mark.slow
@pytest.mark.parametrize(("lines", "columns"), [(2, 1), (1, 3)])
def test_a_scan_does_not_wait_for_a_thread_that_has_stalled(lines, columns, monkeypatch):
    def with_two_blocks_taken(jobs):
        job = next(iter(jobs))
        counters = job.args[-2][1]
        counters[-1] = 2  # as by two threads that then lost their cores
        job()
        assert np.all(counters[:-1])

    space = space_of("scan", f"shape={lines}x40009x{columns} dim=1", "cpu")
    x, knobs = torch.randn(space.problem.shape), {"lanes": 32, "tile": 1024, "threads": 1.0, "grain": 256}
    monkeypatch.setattr(torch, "get_num_threads", lambda: 3)
    cpu_scan.scan_threaded(space.problem, x, expected := torch.empty_like(x), **knobs)
    monkeypatch.setattr(cpu_scan.threads, "run_all", with_two_blocks_taken)
    cpu_scan.scan_threaded(space.problem, x, out := torch.zeros_like(x), **knobs)
    assert torch.equal(out[:, 10000:], expected[:, 10000:])
    assert_close(expected, x.double().cumsum(1).float(), rtol=1e-5, atol=1e-3)


@pytest.mark.slow
@on_numba
def test_bits_do_not_follow_the_address_of_the_output(device):
    x, room = torch.randn(2**23 + 7), torch.empty(2**23 + 10)
    assert torch.equal(warptune.scan(x), warptune.scan(x, out=room[3:]))
    assert torch.equal(
        warptune.stencil(x, [0.3, 0.7, 0.1]), warptune.stencil(x, [0.3, 0.7, 0.1], out=room[3:])
    )
