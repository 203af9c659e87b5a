"""CUDA C++ as it is written: types, blocks, structs and __constant__ data, by every route to a launch."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import warptune
from examples import convolution
from tests.kernels.cuda import classics
from warptune.kernels.core import registry
from warptune.runtime import dispatch, replay
from warptune.tuner.measure.timers import CudaTimer

pytestmark = pytest.mark.gpu

ECHO = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
struct Mixed { char a; alignas(2) char b; int c[2]; const float* p; float2 f; };
template <class T>
__global__ void echo(double* out, T a, int b, unsigned c, half d, __nv_bfloat16 e, bool f, Mixed m) {
  const double all[] = {a, double(b), double(c), __half2float(d), __bfloat162float(e), double(f), double(m.a),
                        double(m.b), double(m.c[0]), double(m.c[1]), m.p[1], m.f.x, m.f.y,
                        double(gridDim.y), double(blockDim.x), double(blockDim.y), double(blockDim.z)};
  for (int i = 0; i < 17; ++i) out[i] = all[i];
}
"""
SPREAD = warptune.CudaKernel(
    "spread",
    """
    namespace table { __constant__ float values[8]; }
    __constant__ int factor;
    __global__ void spread(float* out, long long cycles) {
      for (const long long start = clock64(); clock64() - start < cycles;) {}
      out[threadIdx.x] = factor * table::values[threadIdx.x];
    }""",
)


def spread(out, values, factor, cycles=0):
    SPREAD[(1,), (4,)](out, cycles, constants={"table::values": values, "factor": factor})


def operands(factor=3):
    values = torch.randint(1, 1000, (4,), device="cuda").float()
    return torch.zeros(4, device="cuda"), values, torch.tensor([factor], dtype=torch.int32, device="cuda")


@pytest.fixture(params=["direct", "replayed"])
def route(request):
    """Makes what launches a function of `operands`."""

    def made(run):
        if request.param == "direct":
            run(*operands())
            return run
        repeat = replay.recorded(run, 0, operands())
        assert repeat is not run
        return repeat

    return made


def test_arguments_arrive_in_their_parameters_types():
    out, data = torch.zeros(17, dtype=torch.float64, device="cuda"), torch.arange(5.0, 9, device="cuda")
    launch = warptune.CudaKernel("echo<float>", ECHO)[(1, 2), (3, 4, 5)]
    rest = 2, 8.0, np.uint32(2**32 - 1), 3, np.float32(-0.5), True, (1, 2, [3, 4], data, (7, 8))
    launch(out, *rest)
    assert out.tolist() == [2, 8, 2**32 - 1, 3, -0.5, 1, 1, 2, 3, 4, 6, 7, 8, 2, 3, 4, 5]
    with pytest.raises(ValueError, match="takes a tensor of float64"):
        launch(out.float(), *rest)
    with pytest.raises(TypeError, match="must be on a GPU"):
        launch(out, *rest[:-1], (1, 2, [3, 4], data.cpu(), (7, 8)))


@pytest.mark.parametrize("name", classics.PROBLEMS)
def test_a_kernel_is_right_and_replayed_on_new_tensors(name, monkeypatch):
    fallen_back = []

    def recorded(run, *rest):
        fallen_back.append((found := replay.recorded(run, *rest)) is run)
        return found

    monkeypatch.setattr("warptune.runtime.call.recorded", recorded)
    dispatch._calls.clear()
    kernel = registry.get(name)
    problem = kernel.parse(classics.PROBLEMS[name])
    for inputs in [kernel.inputs(problem, "cuda") for _ in range(5)]:
        expected = kernel.reference(problem, *inputs)
        assert_close(warptune.launch(name, *inputs), expected, rtol=1e-4, atol=1e-3, check_dtype=False)
    assert set(fallen_back) == {False}


def test_graphs_copy_their_own_constants_at_every_replay(route):
    run, cases = route(spread), [(torch.cuda.CUDAGraph(), operands(factor)) for factor in (2, 5)]
    for graph, arguments in cases:
        with torch.cuda.graph(graph):
            run(*arguments)
    for _ in range(3):
        for graph, (_, values, _) in cases:
            values.data.add_(1)
            graph.replay()
            run(*operands(7))
        for _, (out, values, factor) in cases:
            assert torch.equal(out, factor * values)


def test_streams_do_not_see_each_others_constants(route):
    """Each kernel waits about 5 ms before it reads them, by when the other stream has made its copy."""
    run, streams = route(partial(spread, cycles=10**7)), [torch.cuda.Stream(), torch.cuda.Stream()]
    for _ in range(3):
        cases = [operands(2), operands(5)]
        torch.cuda.synchronize()
        for stream, arguments in zip(streams, cases, strict=True):
            with torch.cuda.stream(stream):
                run(*arguments)
        torch.cuda.synchronize()
        assert all(torch.equal(out, factor * values) for out, values, factor in cases)


def test_threads_on_one_stream_do_not_see_each_others_constants(route):
    run, cases = route(spread), [operands(factor) for factor in range(100)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda arguments: run(*arguments), cases))
    assert all(torch.equal(out, factor * values) for out, values, factor in cases)


@pytest.mark.parametrize("shared", [False, True])
def test_a_timed_run_has_its_own_constants(shared):
    cases, timer = [operands(2), operands(5)], CudaTimer("cuda:0", shared=shared)
    spread(*operands())
    timed = [timer.wrap(partial(spread, *arguments)) for arguments in cases]
    for run, (out, values, factor) in zip(timed, cases, strict=True):
        values.add_(1)
        assert run() > 0
        assert torch.equal(out, factor * values)


def test_the_convolution_tunes():
    problem = convolution.Convolution(500)
    tuned = warptune.tune("convolution", {"size": problem.size}, trials=4)
    assert (tuned.match, tuned.verified, list(tuned.failures)) == ("exact", True, [])
    inputs = convolution.inputs(problem, "cuda")
    expected = convolution.reference(problem, *inputs)
    assert_close(warptune.launch("convolution", *inputs).double(), expected, rtol=1e-4, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in classics.PROBLEMS if name != "convolution"])
def test_the_other_kernels_tune(name):
    tuned = warptune.tune(name, classics.PROBLEMS[name])
    assert (tuned.match, tuned.trials, list(tuned.failures)) == ("exact", 2, [])
