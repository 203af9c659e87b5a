"""Compiling CUDA C++ and passing it arguments."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

from tests.conftest import HAS_GPU
from warptune.kernels.core.hashing import source_hash
from warptune.kernels.cuda import nvrtc
from warptune.kernels.cuda.kernel import CudaKernel, Floats, Packer
from warptune.runtime.replay import RecordedLaunches

SOURCE = """
struct Three { float at[3]; };
extern "C" __global__ void fill(double* out, int a, float b, long long c, double d, Three e) {
  __shared__ double staged[32];
  staged[threadIdx.x] = SCALE * (d + c + b + a + e.at[2]);
  __syncthreads();
  out[threadIdx.x] = staged[31 - threadIdx.x];
}
"""


def test_arguments_take_the_size_of_their_parameters(gpu_device):
    out = torch.zeros(32, dtype=torch.float64, device=gpu_device)
    CudaKernel("fill", SOURCE)[(1,)](
        out, -1, 0.5, 2**40, 0.25, Floats(np.array([1, 2, 8])), num_warps=1, SCALE=2
    )
    assert out.tolist() == [2 * (2**40 + 7.75)] * 32


def test_resources_are_known_without_a_gpu_and_survive_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first = CudaKernel("fill", SOURCE).compile("sm_90", shared=100, SCALE=3)
    assert (first.shared_bytes, first.binary.parameter_bytes) == (356, (8, 4, 4, 8, 8, 12))
    nvrtc.binary.cache_clear()
    monkeypatch.setattr(nvrtc, "_compile", None)
    assert CudaKernel("fill", SOURCE).compile("sm_90", shared=100, SCALE=3) == first


@pytest.mark.parametrize(
    ("name", "macros", "message"),
    [
        ("fill", {}, r'fill.cu\(5\): error: identifier "SCALE" is undefined'),
        ("other", {"SCALE": 1}, "named other"),
    ],
)
def test_a_compile_error_names_its_cause_first(name, macros, message):
    with pytest.raises(nvrtc.CompileError, match=f"^.*{message}"):
        CudaKernel(name, SOURCE).compile("sm_90", **macros)


@pytest.mark.parametrize(
    ("arguments", "message"), [((1,), "takes 2 arguments"), ((1, "x"), "Argument 2 of k is a str")]
)
def test_wrong_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        Packer("k", (8, 4))(arguments)


def test_the_hash_follows_code_and_not_comments():
    hashes = [
        source_hash(CudaKernel("fill", text))
        for text in (SOURCE, f"// note\n\n{SOURCE}/* a\nb */", SOURCE.replace("31", "30"))
    ]
    assert hashes[0] == hashes[1] != hashes[2]


def test_a_replay_takes_new_tensors_and_numbers_and_keeps_constant_ones(gpu_device, monkeypatch):
    source = """
    struct One { double at[1]; };
    extern "C" __global__ void add(float* out, const float* table, One one) { *out = *table + one.at[0]; }
    """
    kernel, table = CudaKernel("add", source), torch.full((1,), 100.0, device=gpu_device)
    if not HAS_GPU:
        monkeypatch.setattr("warptune.runtime.replay.stream_getter", Mock())
    replay = RecordedLaunches(lambda out, one: kernel[(1,)](out, table, one, num_warps=1), 0)
    outs = [torch.zeros(1, device=gpu_device) for _ in range(3)]
    for number, out in enumerate(outs):
        replay(out, Floats(np.array([number])))
    assert torch.cat(outs).tolist() == [100, 101, 102]
