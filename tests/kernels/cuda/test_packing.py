"""Arguments are converted to the types that the compiler reports, or refused."""

import collections
import ctypes
import functools
import math
import struct

import numpy as np
import pytest
import torch

from warptune.kernels.core import registry
from warptune.kernels.core.errors import InputError
from warptune.kernels.core.fields import read_words
from warptune.kernels.core.space import Space
from warptune.kernels.cuda import nvrtc
from warptune.kernels.cuda.kernel import CudaKernel, Floats
from warptune.kernels.cuda.packing import Packer
from warptune.runtime import replay

PRELUDE = """
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <stdint.h>
#define REAL real
typedef float real;
enum class Mode : short { A };
struct Hidden;
struct Mixed { char a; alignas(2) char b; int c[2]; const float* __restrict__ p; float2 f; };
struct Pair { int n; double x; };
struct Node { Node* next; float x; };
#pragma pack(push, 1)
struct Tight { char a; double b; };
#pragma pack(pop)
struct Made { float x; Made(float x) : x(x) {} };
"""
FLOATS, INTS = torch.ones(4), torch.ones(4, dtype=torch.int32)
RECORD = np.array([(3, 0.5)], [("n", "i8"), ("x", "f4")])[0]


class Made(ctypes.Structure):
    _fields_ = (("x", ctypes.c_float),)


CONVERTED = [
    ("float", 2, "f", 2),
    ("REAL", np.float32(0.5), "f", 0.5),
    ("float", -math.inf, "f", -math.inf),
    ("double", np.int64(3), "d", 3),
    ("double", 0.1, "d", 0.1),
    ("int", 8.0, "i", 8),
    ("int", True, "i", 1),
    ("int", np.int8(-128), "i", -128),
    ("unsigned", 2**32 - 1, "I", 2**32 - 1),
    ("uint8_t", np.int64(255), "B", 255),
    ("int64_t", -(2**63), "q", -(2**63)),
    ("size_t", np.uint64(2**64 - 1), "Q", 2**64 - 1),
    ("bool", np.True_, "?", True),
    ("Mode", -2, "h", -2),
    ("half", 3, "e", 3),
    ("__nv_bfloat16", -2, "H", 0xC000),
    ("__nv_fp8_e4m3", 1, "B", 0x38),
    ("const float* __restrict__", FLOATS, "Q", FLOATS.data_ptr()),
    ("float*", None, "Q", 0),
    ("float*", 4096, "Q", 4096),
    ("float2", 1 + 2j, "2f", 1, 2),
    ("int4", np.arange(4), "4i", 0, 1, 2, 3),
    ("dim3", (1, 2, 3), "3I", 1, 2, 3),
    ("Mixed", (1, 2, [3, 4.0], FLOATS, (5, 6)), "bxbx2i4xQ2f", 1, 2, 3, 4, FLOATS.data_ptr(), 5, 6),
    ("Pair", collections.namedtuple("Pair", "n x")(3, 1), "i4xd", 3, 1),
    ("Pair", RECORD, "i4xd", 3, 0.5),
    ("Pair", struct.pack("id", 3, 2), "i4xd", 3, 2),
    ("Tight", (1, 2), "bd", 1, 2),
    ("Made", Made(1.5), "f", 1.5),
    ("Made", np.array([(1.5,)], [("x", "f4")])[0], "f", 1.5),
]
REFUSED = [
    ("int", 8.5, "int32, which takes a whole number from -2147483648 to 2147483647, not 8.5"),
    ("int", 2**31, "not 2147483648"),
    ("int", math.nan, "not nan"),
    ("int", "8", "not '8'"),
    ("int64_t", INTS, r"not a tensor of int32 and shape \(4,\)"),
    ("unsigned", -1, "from 0 to 4294967295"),
    ("bool", 2, "from 0 to 1"),
    ("float", 1e39, "a real number within"),
    ("float", 1j, "a real number"),
    ("double", 10**400, "a real number within"),
    ("half", 70000, "within ±65504"),
    ("__nv_fp8_e4m3", 1000, "within ±448"),
    ("float*", FLOATS.double(), r"float32\*, which takes a tensor of float32, not a tensor of float64"),
    ("float*", 1.0, "a tensor, an address or None"),
    ("float*", np.ones(3, "f4"), "a tensor, an address or None"),
    ("float2*", torch.ones(2, dtype=torch.complex64).conj(), "resolve_conj"),
    ("Pair", (1,), "a tuple of 2 values"),
    ("Pair", (0.5, 1), "whose int32 takes a whole number"),
    ("Pair", b"123", "16 bytes"),
    ("Pair", Floats(np.ones(3)), "another count"),
    ("Mixed", (1, 2, [3, 4], INTS, (5, 6)), r"whose float32\* takes a tensor of float32"),
    ("Made", (1.5,), "4 bytes, as bytes"),
]
DTYPES = "bool uint8 int8 int16 int32 uint32 int64 float16 bfloat16 float32 float64 complex64"
POINTERS = {
    "float*": "float32",
    "volatile int*": "int32",
    "unsigned*": "int32 uint32",
    "int64_t*": "int64",
    "half*": "float16",
    "__nv_bfloat162*": "bfloat16",
    "unsigned short*": "int16 float16 bfloat16",
    "bool*": "bool",
    "int8_t*": "int8",
    "uint8_t*": "bool uint8",
    "float4*": "float32 complex64",
    **dict.fromkeys(["const void*", "int4*", "Hidden*", "Node*"], DTYPES),
}


@functools.cache
def parameters():
    names = list(dict.fromkeys([*[case[0] for case in CONVERTED + REFUSED], *POINTERS]))
    kernel = CudaKernel("k", f"{PRELUDE}__global__ void k({', '.join(names)}) {{}}")
    return dict(zip(names, kernel.compile("sm_90").binary.parameters, strict=True))


def values(packer, arguments):
    """As the driver reads them."""
    table = packer(arguments)
    addresses = struct.unpack_from(f"{len(arguments)}Q", table)
    return list(map(ctypes.string_at, addresses, packer.sizes))


def case_id(case):
    return f"{case[0]}-{type(case[1]).__name__}"


@pytest.mark.parametrize("case", CONVERTED, ids=case_id)
def test_a_value_takes_its_parameters_type(case):
    name, value, form, *expected = case
    assert values(Packer("k", [parameters()[name]]), [value]) == [struct.pack(f"<{form}", *expected)]


@pytest.mark.parametrize("case", REFUSED, ids=case_id)
def test_what_does_not_fit_is_refused(case):
    name, value, message = case
    with pytest.raises(InputError, match=f"^Argument 2 of k has the type .*{message}"):
        Packer("k", [parameters()["int"], parameters()[name]])([0, value])


@pytest.mark.parametrize("name", POINTERS)
def test_a_pointer_takes_the_dtypes_that_it_can_read(name):
    def takes(dtype):
        try:
            return bool(Packer("k", [parameters()[name]])([torch.empty(4, dtype=getattr(torch, dtype))]))
        except InputError:
            return False

    assert " ".join(filter(takes, DTYPES.split())) == POINTERS[name]


@pytest.mark.parametrize(
    "declared",
    ["struct S { int a : 3, b : 4; };", "struct B { int a; }; struct S : B {};", "union S { int a; };"],
)
def test_a_struct_that_cannot_be_looked_into_takes_bytes(declared):
    binary = CudaKernel("k", declared + "__global__ void k(S, float) {}").compile("sm_90").binary
    assert values(Packer("k", binary.parameters), [b"abcd", 2]) == [b"abcd", struct.pack("f", 2)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((1, 2, FLOATS), "k takes 1 arguments, not 2"),
        ((1, INTS), "which takes a tensor of float32"),
        ((1, torch.ones(5)), "^space::w of k .* at most 16 bytes"),
        ((1, FLOATS[::2]), "a contiguous tensor"),
        ((1, 4096), "a contiguous tensor"),
    ],
)
def test_constants_are_checked_too(arguments, message):
    source = "namespace space { __constant__ float w[2][2]; } __global__ void k(int) {}"
    binary = CudaKernel("k", source).compile("sm_90", constants={"space::w": FLOATS}).binary
    with pytest.raises(InputError, match=message):
        Packer("k", binary.parameters, binary.constants)(arguments)


@pytest.mark.parametrize("declared", ["", "const __constant__ float w = 1;"])
def test_a_constant_must_exist_and_be_writable(declared):
    with pytest.raises(nvrtc.CompileError, match=r"^.*no writable `__constant__` named w"):
        CudaKernel("k", declared + "__global__ void k() {}").compile("sm_90", constants={"w": FLOATS})


def plainly(value, size):
    """By the value's Python type, which the built-in kernels match to their parameters."""
    if isinstance(value, Floats):
        return value.packed[size]
    number = value.data_ptr() if isinstance(value, torch.Tensor) else value
    return struct.pack({4: "i", 8: "q"}[size], number)


@pytest.mark.parametrize(
    "text",
    [
        "stencil shape=9x40 footprint=3x3 dtype=bf16",
        "stencil_dots shape=9x40 footprint=3x3 dtype=f16",
        "window_sum shape=3x4000 dim=1 radius=1500 dtype=f16",
        "galerkin_matvec rows=27 variables=2 degree=2 dtype=f64",
    ],
)
def test_built_in_kernels_pass_what_their_parameters_take(text, monkeypatch):
    """The emulator checks every other test's launches, by the types that g++ reports."""
    launched = set()

    def run(kernel, *arguments, grid, **options):
        packer = Packer(kernel.name, kernel.compile("sm_90", **options).binary.parameters)
        assert values(packer, arguments) == list(map(plainly, arguments, packer.sizes))
        launched.add(kernel.name)

    monkeypatch.setattr(CudaKernel, "run", run)
    name, *words = text.split()
    kernel = registry.get(name)
    space = Space(kernel, kernel.parse(read_words(words)), "cuda")
    arguments = (*kernel.inputs(space.problem, "cpu"), *kernel.outputs(space.problem, "cpu"))
    for variant in space.order():
        if variant in ("march", "staged", "loads", "ring", "levels", "stokhos", "unrolled", "tiles"):
            config = next(iter(space.ranked(variant)))
            registry.variants(kernel)[variant].launch(space.problem, *arguments, **config.knobs)
    assert len(launched) >= 2


def test_a_replay_clears_scratch_of_any_dtype():
    packer = Packer("clear", replay._CLEAR.compile("sm_90").binary.parameters)
    assert values(packer, (FLOATS, 1)) == [plainly(FLOATS, 8), plainly(1, 8)]
