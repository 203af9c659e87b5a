"""Compiling CUDA C++ and passing it arguments."""

import ctypes
import struct
import weakref
from unittest.mock import ANY, Mock, call

import numpy as np
import pytest
import torch

from warptune.kernels.core.hashing import source_hash
from warptune.kernels.cuda import kernel, launches, nvrtc
from warptune.kernels.cuda.kernel import CudaKernel, Floats
from warptune.kernels.cuda.packing import Packer

SOURCE = """
struct Three { float at[3]; };
extern "C" __global__ void fill(double* out, int a, float b, long long c, double d, Three e) {
  __shared__ double staged[32];
  staged[threadIdx.x] = SCALE * (d + c + b + a + e.at[2]);
  __syncthreads();
  out[threadIdx.x] = staged[31 - threadIdx.x];
}
"""


def test_arguments_take_the_type_of_their_parameters(gpu_device):
    out = torch.zeros(32, dtype=torch.float64, device=gpu_device)
    CudaKernel("fill", SOURCE)[(1,)](out, -1.0, 2, 2**40, np.float32(0.25), (1, 2, 8), num_warps=1, SCALE=2)
    assert out.tolist() == [2 * (2**40 + 9.25)] * 32


def test_resources_are_known_without_a_gpu_and_survive_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    first = CudaKernel("fill", SOURCE).compile("sm_90", shared=100, SCALE=3)
    assert (first.shared_bytes, [x.size for x in first.binary.parameters]) == (356, [8, 4, 4, 8, 8, 12])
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


def test_the_hash_follows_code_and_not_comments():
    hashes = [
        source_hash(CudaKernel("fill", text))
        for text in (SOURCE, f"// note\n\n{SOURCE}/* a\nb */", SOURCE.replace("31", "30"))
    ]
    assert hashes[0] == hashes[1] != hashes[2]


@pytest.mark.parametrize(
    ("sizes", "grid", "block"),
    [
        ((3, 2), (3, 2), (128, 1, 1)),
        (5, (5,), (128, 1, 1)),
        (np.array([3, 2]), (3, 2), (128, 1, 1)),
        (((3, 2), (16, 4)), (3, 2), (16, 4, 1)),
        ((7, [2, 3, np.int32(4)]), (7,), (2, 3, 4)),
    ],
)
def test_a_block_may_follow_the_grid(sizes, grid, block):
    fill = CudaKernel("fill", SOURCE)
    options = dict(fill[sizes].keywords)
    assert options.pop("grid") == grid
    assert fill.compile("sm_90", **options, SCALE=3, block=1).block == block


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda fill: fill[(2.5,)], r"A grid is one to three integers of 0 or more, not \(2.5,\)"),
        (lambda fill: fill[1, 1, 1, 1], "A grid is"),
        (lambda fill: fill.compile("sm_90", blockDim=(4, 0)), "A block is"),
        (lambda fill: fill.compile("sm_90", blockDim=(4, 8), num_warps=1), "both a block and num_warps"),
    ],
)
def test_a_wrong_shape_is_refused(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(CudaKernel("fill", SOURCE))


@pytest.fixture
def library(monkeypatch):
    """A stand-in for the driver."""
    library = Mock()
    monkeypatch.setattr(launches, "_library", lambda: library)
    monkeypatch.setattr(launches.driver, "cuCtxGetCurrent", lambda: (0, 1))
    return library


def loaded(source, arguments, **options):
    compiled = CudaKernel("k", source).compile("sm_90", **options)
    packer = Packer("k", compiled.binary.parameters, compiled.binary.constants)
    return launches.Loaded(77, (3, 2), (8, 4, 2), 16, packer, arguments, compiled)


def test_packed_launches_take_new_addresses_and_numbers_and_keep_constant_ones(library):
    seen = []

    def launch(config, function, table, extra):
        forms = ("Q", "Q", "i", "d", "fQQ")
        values = [
            value
            for form, address in zip(forms, table, strict=True)
            for value in struct.unpack(form, ctypes.string_at(address, struct.calcsize(form)))
        ]
        seen.append((list(config._obj.sizes), config._obj.stream, function.value, *values))
        return 0

    library.cuLaunchKernelEx = launch
    source = "struct S { float x, *p[2]; }; __global__ void k(float*, float*, int, double, S) {}"
    out, table, one = torch.ones(1), torch.ones(1), Floats(np.array([0.0]))
    first = loaded(source, (out, table, -5, one, (3, [table, out])))
    packed = launches.PackedLaunches([first, first._replace(grid=(0,))], {id(out): 0}, {id(one): 1})
    for number in (1, 2):
        packed.run([256 * number], [None, Floats(np.array([number]))], 9 * number)
    fixed = table.data_ptr()
    assert seen == [
        ([3, 2, 1, 8, 4, 2, 16], 9 * n, 77, 256 * n, fixed, -5, n, 3, fixed, 256 * n) for n in (1, 2)
    ]
    freed = weakref.ref(out)
    del out, first
    assert freed() is None


def test_a_replay_copies_the_calls_constants_to_its_streams_own_module(library, monkeypatch):
    weights, fixed = torch.ones(3), torch.ones(1, dtype=torch.int32)
    source = "__constant__ float w[4]; __constant__ int n; __global__ void k(int) {}"
    first = loaded(source, (1, weights, fixed), constants={"w": weights, "n": fixed})
    driver = Mock(**{f"{name}.return_value": (0,) for name in ("cuMemcpyDtoDAsync", "cuLaunchKernel")})
    monkeypatch.setattr(kernel, "driver", driver)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(
        kernel,
        "_load",
        lambda _, __, stream: kernel._Module(1, 70 + stream, first.packer, [stream, 10 + stream]),
    )
    packed = launches.PackedLaunches([first], {id(weights): 0}, {})
    for stream in (0, 5):
        driver.reset_mock()
        packed.run([512 + stream], [], stream)
        assert driver.mock_calls[1:] == [
            call.cuMemcpyDtoDAsync(stream, 512 + stream, 12, stream),
            call.cuMemcpyDtoDAsync(10 + stream, fixed.data_ptr(), 4, stream),
            call.cuLaunchKernel(70 + stream, 3, 2, 1, 8, 4, 2, 16, stream, ANY, 0),
        ]


def test_an_architecture_that_the_compiler_lacks_is_named():
    with pytest.raises(
        nvrtc.CompileError, match=r"architecture sm_35 is not supported: NVRTC .* has .*sm_90"
    ):
        CudaKernel("nothing", "__global__ void nothing() {}").compile("sm_35")
