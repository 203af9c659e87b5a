"""Compiling CUDA C++ and passing it arguments."""

import ctypes
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from warptune.kernels.core.hashing import source_hash
from warptune.kernels.cuda import launches, nvrtc
from warptune.kernels.cuda.kernel import CudaKernel, Floats, Packer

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


def test_packed_launches_take_new_addresses_and_numbers_and_keep_constant_ones(monkeypatch):
    """With a stand-in for the driver, which reads the arguments as the real one would."""
    seen = []

    def launch(config, function, table, extra):
        kinds = (ctypes.c_uint64, ctypes.c_uint64, ctypes.c_int32, ctypes.c_double)
        values = [kind.from_address(address).value for kind, address in zip(kinds, table, strict=True)]
        seen.append((list(config._obj.sizes), config._obj.stream, function.value, *values))
        return 0

    library = Mock(cuLaunchKernelEx=launch)
    monkeypatch.setattr(launches, "_library", lambda: library)
    monkeypatch.setattr(launches.driver, "cuCtxGetCurrent", lambda: (0, 1))
    out, table, one = torch.ones(1), torch.ones(1), Floats(np.array([0.0]))
    loaded = launches.Loaded(77, (3, 2), 64, 16, Packer("k", (8, 8, 4, 8)), (out, table, -5, one), None)
    packed = launches.PackedLaunches([loaded, loaded._replace(grid=(0,))], {id(out): 0}, {id(one): 1})
    for number in (1, 2):
        packed.run([256 * number], [None, Floats(np.array([number]))], 9 * number)
    assert seen == [([3, 2, 1, 64, 1, 1, 16], 9 * n, 77, 256 * n, table.data_ptr(), -5, n) for n in (1, 2)]
