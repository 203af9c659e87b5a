"""`warptune.tunable` on a GPU, over each kind of body."""

import pytest
import torch
import triton
import triton.language as tl
from torch.testing import assert_close

import warptune

pytestmark = pytest.mark.gpu

SOURCE = """extern "C" __global__ void twice(const float* x, float* out) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = 2 * x[i];
}"""
TWICE = warptune.CudaKernel("twice", SOURCE)
# No body handles a partial block, and only the last of these leaves one.
KNOBS, N = {"block": [32, 64, 256]}, 4096 + 64


@triton.jit
def twice_kernel(x_ptr, out_ptr, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, 2 * tl.load(x_ptr + offs))


def in_triton(x, *, block):
    twice_kernel[(len(x) // block,)](x, out := torch.empty_like(x), block)
    return out


def in_cuda(x, *, block):
    TWICE[(len(x) // block,), (block,)](x, out := torch.empty_like(x))
    return out


def in_cupy(x, *, block):
    import cupy

    cupy.RawKernel(SOURCE, "twice")((len(x) // block,), (block,), (x, out := cupy.empty_like(x)))
    return out


@warptune.tunable(KNOBS, reference=lambda x: 2 * x)
def synchronising(x, *, block):
    return in_triton(x, block=block) if x.any().item() else x


@pytest.mark.parametrize("body", [in_triton, in_cuda, in_cupy, synchronising.__wrapped__])
def test_the_wrong_config_loses_and_the_winner_is_stored(body):
    x = torch.randn(N, device="cuda")
    given = pytest.importorskip("cupy").from_dlpack(x.clone()) if body is in_cupy else x.clone()
    first, later = (warptune.tunable(KNOBS, reference=lambda x: 2 * x)(body) for _ in range(2))
    with pytest.warns(RuntimeWarning, match="1 of the configs.*block=256"):
        results = [first(given), later(given)]
    assert (first.origin, later.origin, later.config) == ("tuned", "stored", first.config)
    assert_close([torch.from_dlpack(y) for y in (given, *results)], [x, 2 * x, 2 * x])


def test_a_capture_tunes_nothing():
    x, function, graph = (
        torch.zeros(4096, device="cuda"),
        warptune.tunable(KNOBS)(in_triton),
        torch.cuda.CUDAGraph(),
    )
    in_triton(x, block=32)
    with torch.cuda.graph(graph):
        out = function(x)
    assert function.origin == "first"
    x.normal_()
    graph.replay()
    assert_close([out, function(x)], [2 * x, 2 * x])
    assert function.origin == "tuned"


def test_a_worker_times_a_function_that_synchronises():
    tuned = warptune.tune("synchronising", {"x": N})
    assert [(x.config, x.status) for x in tuned.failures] == [({"block": 256}, "wrong")]
    x = torch.randn(N, device="cuda")
    assert_close(synchronising(x), 2 * x)
    assert (synchronising.origin, synchronising.config) == ("stored", tuned.config)
