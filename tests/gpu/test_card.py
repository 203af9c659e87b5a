"""What only a real card can show: bfloat16, races, streams, graphs and 64-bit offsets."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import warptune
from warptune.kernels.core import registry
from warptune.kernels.core.space import Space
from warptune.kernels.cuda import kernel as cuda_kernel
from warptune.tuner.backends import compiling, devices
from warptune.tuner.backends.occupancy import occupancy

pytestmark = pytest.mark.gpu


def integers(*shape):
    """Floats whose sums are exact in any order."""
    return torch.randint(-3, 4, shape, device="cuda").float()


def test_each_prefix_of_bfloat16_ones_is_the_count_rounded_once():
    ones = torch.ones(10_000, dtype=torch.bfloat16, device="cuda")
    counts = torch.arange(1, 10_001, device="cuda").bfloat16()
    assert torch.equal(warptune.scan(ones), counts)
    assert torch.equal(warptune.linear_recurrence(ones, ones), counts)
    assert warptune.reduce(ones) == warptune.dot(ones, ones) == counts[-1]


def test_more_than_two_to_the_31_elements():
    x = torch.zeros(2**31 + 5, dtype=torch.int8, device="cuda")
    x[-1] = 1
    assert warptune.reduce(x).item() == warptune.dot(x, x).item() == 1
    assert warptune.reduce(x, op="argmax").item() == 2**31 + 4
    assert warptune.scan(x, op="max")[-3:].tolist() == [0, 0, 1]
    assert warptune.scan(x, op="max", reverse=True).min().item() == 1
    grid = x[5:].view(2**16, 2**15)
    for dim in (0, 1):
        assert warptune.reduce(grid, dim).nonzero().tolist() == [[grid.shape[1 - dim] - 1]]
        assert warptune.reduce(warptune.scan(grid, dim, op="max", reverse=True)).item() == grid.shape[dim]
    far_apart = x.as_strided((2, 3), (2**31 + 2, 1))
    assert warptune.scan(far_apart, 0).tolist() == [[0, 0, 0], [0, 0, 1]]


def test_stencils_and_windows_beyond_two_to_the_31_elements():
    x = torch.zeros(2**31 + 8, dtype=torch.bfloat16, device="cuda")
    x[-2] = 1
    assert warptune.stencil(x, [1, 2, 4])[-4:].tolist() == [0, 4, 2, 1]
    assert warptune.stencil_dots(x, [1, 2, 4]).tolist() == [1, 2, 21]
    for radius in (9, 2**30):
        assert warptune.window_sum(x, radius)[-radius - 3 :][:3].tolist() == [0, 1, 1]
    cube = x[8:].view(2**11, 2**10, 2**10)
    assert warptune.stencil(cube, torch.ones(3, 3, 3))[-3:, -1, -1].tolist() == [0, 1, 1]
    assert warptune.window_sum(cube, 3, 0)[-5:, -1, -2].tolist() == [0, 1, 1, 1, 1]


def test_stencils_are_captured_and_run_from_any_thread():
    x, graph, weights = integers(50, 1001), torch.cuda.CUDAGraph(), torch.ones(1, 3, device="cuda")
    with torch.cuda.graph(graph):
        with pytest.raises(ValueError, match="pass them from the host"):
            warptune.stencil(x, weights)
        sums, products = warptune.stencil(x, [[1, 1, 1]]), warptune.stencil_dots(x, [[1, 1, 1]])
    for _ in range(3):
        x.copy_(integers(50, 1001))
        graph.replay()
        with ThreadPoolExecutor(1) as pool:
            assert torch.equal(sums, pool.submit(warptune.stencil, x, weights).result())
        assert torch.equal(sums, warptune.window_sum(x, 1))
        assert products.tolist() == [(a * b).sum() for a, b in ((x, x), (x, sums), (sums, sums))]
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        live = warptune.stencil(x, weights.detach())
    weights.data.mul_(2)
    graph.replay()
    assert torch.equal(2 * sums, live)
    weights.copy_(torch.tensor([[0, 1, 0]]))
    assert torch.equal(x, warptune.stencil(x, weights))


def test_a_hundred_thousand_rows():
    x = integers(100_000, 300)
    assert torch.equal(warptune.scan(x), x.cumsum(1))
    assert torch.equal(warptune.reduce(x, 1), x.sum(1))


def test_deterministic_results_keep_their_bits_across_runs_and_a_retune():
    x = (
        torch.randn(3_000_000, device="cuda")
        * 10 ** torch.randint(-4, 5, (3_000_000,), device="cuda").float()
    )
    first, total = warptune.scan(x, deterministic=True), warptune.reduce(x, deterministic=True)
    assert all(torch.equal(warptune.scan(x, deterministic=True), first) for _ in range(50))
    for deterministic in (False, True):
        warptune.tune("scan", {"shape": len(x), "deterministic": deterministic}, trials=4)
    assert torch.equal(warptune.scan(x, deterministic=True), first)
    assert torch.equal(warptune.reduce(x, deterministic=True), total)


@pytest.mark.parametrize("on_miss", ["borrow", "tune"])
def test_an_untuned_call_is_captured_and_replayed_on_new_data(on_miss, monkeypatch):
    monkeypatch.setenv("WARPTUNE_ON_MISS", on_miss)
    x, graph = integers(1_234_567 + len(on_miss)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scanned, total, windows = warptune.scan(x), warptune.reduce(x), warptune.window_sum(x, 1)
    for _ in range(3):
        x.copy_(integers(len(x)))
        graph.replay()
        assert torch.equal(scanned, x.cumsum(0))
        assert total == x.sum()
        assert torch.equal(windows[1:-1], x[:-2] + x[1:-1] + x[2:])


def test_two_streams_run_two_hundred_scans_each():
    inputs, streams = [integers(2_000_003) for _ in range(2)], [torch.cuda.Stream() for _ in range(2)]
    expected, wrong = [x.cumsum(0) for x in inputs], torch.zeros(2, device="cuda")
    torch.cuda.synchronize()
    for _ in range(200):
        for i, stream in enumerate(streams):
            with torch.cuda.stream(stream):
                wrong[i] += (warptune.scan(inputs[i]) != expected[i]).sum()
    torch.cuda.synchronize()
    assert wrong.tolist() == [0, 0]


def test_calls_do_not_synchronise():
    x, weights = integers(500_001), torch.ones(3, device="cuda")
    tensor = warptune.ProductTensor.from_basis("legendre", 3, 4)
    system = (tensor, *torch.tensor([[0, 2], [0, 1]], device="cuda"), *integers(2, 2, tensor.size))
    repeated = [lambda: warptune.stencil_dots(x, weights), lambda: warptune.galerkin_matvec(*system)]
    for first_call in repeated:
        first_call()
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = [warptune.scan(x), warptune.reduce(x, op="argmax"), warptune.dots([(x, x)])]
        results += [
            warptune.window_sum(x, 99),
            warptune.stencil(x, [1, 2, 1]),
            *[call() for call in repeated],
        ]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(result.is_cuda for result in results)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("scan", {"shape": "64x65536"}),
        ("reduce", {"shape": "4096x512", "dim": 0}),
        ("stencil_dots", {"shape": "64x64x256", "footprint": "3x3x3"}),
        ("galerkin_matvec", {"rows": 64, "variables": 3, "degree": 5}),
    ],
)
def test_the_occupancy_model_agrees_with_the_driver(name, fields):
    from cuda.bindings import driver

    kernel, device = registry.get(name), devices.gpu(0).device
    space = Space(kernel, kernel.parse(fields), "cuda")
    torch.zeros(1, device="cuda")
    for config in [config for variant in space.order() for config in list(space.ranked(variant))[:12:3]]:
        built = compiling.build(kernel, space.problem, config, device)
        for (compiled, _, _), launch in zip(
            compiling.trace(kernel, space.problem, config, device), built.launches, strict=True
        ):
            if isinstance(compiled, cuda_kernel.Compiled):
                function, fixed = cuda_kernel._load(compiled.binary, 0)[1], compiled.binary.shared_bytes
            else:
                compiled._init_handles()
                function, fixed = driver.CUfunction(compiled.function), 0
            facts = driver.CUfunction_attribute
            assert [launch.registers, launch.spill_bytes] == [
                driver.cuFuncGetAttribute(fact, function)[1]
                for fact in (facts.CU_FUNC_ATTRIBUTE_NUM_REGS, facts.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES)
            ]
            for threads in (launch.threads, 32):
                for shared in {launch.shared_bytes, min(launch.shared_bytes + 7000, 48 * 1024)}:
                    error, blocks = driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                        function, threads, shared - fixed
                    )
                    assert (int(error), blocks) == (
                        0,
                        occupancy(device.arch, threads, launch.registers, shared).blocks_per_sm,
                    )
