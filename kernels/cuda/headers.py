"""The headers that NVRTC lacks: NVIDIA's own, and stand-ins for the host compiler's."""

import functools
from pathlib import Path

from cuda.pathfinder import find_nvidia_header_directory

# NVRTC declares printf, assert, size_t and the maths functions itself, and libcu++ has the rest.
_BUILT_IN = ["assert", "stdio", "stdlib", "string"]
_FROM_LIBCUXX = ["limits", "stddef", "stdint"]
_STD = "namespace cuda { namespace std {} }\nnamespace std { using namespace ::cuda::std; }\n"
# The real cub.cuh also has CUB's host functions, which NVRTC refuses.
# In CUDA 12.8, the headers for loads bring in host code unless they come first.
_CUB = """
warp/warp_load block/block_load block/block_adjacent_difference block/block_discontinuity block/block_exchange
block/block_histogram block/block_merge_sort block/block_radix_rank block/block_radix_sort block/block_reduce
block/block_scan block/block_shuffle block/block_store thread/thread_load thread/thread_operators
thread/thread_reduce thread/thread_store warp/warp_exchange warp/warp_merge_sort warp/warp_reduce
warp/warp_scan warp/warp_store
"""
_FLOAT = """
#include <cuda/std/cfloat>
#ifndef FLT_MAX  // as in CUDA 12.8
#define FLT_EPSILON 0x1p-23f
#define FLT_MIN 0x1p-126f
#define FLT_MAX 0x1.fffffep127f
#define DBL_EPSILON 0x1p-52
#define DBL_MIN 0x1p-1022
#define DBL_MAX 0x1.fffffffffffffp1023
#endif
"""
_MATH = """
#ifndef INFINITY
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#endif
#ifndef NAN
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#endif
#ifndef M_PI
#define M_E 2.718281828459045
#define M_LN2 0.6931471805599453
#define M_LOG2E 1.4426950408889634
#define M_PI 3.141592653589793
#define M_PI_2 1.5707963267948966
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#endif
"""


def _as_std(name: str) -> str:
    return f"#include <cuda/std/{name}>\n{_STD}"


STANDARD = {
    **{header: "" for name in _BUILT_IN for header in (f"{name}.h", f"c{name}")},
    **{header: _as_std(f"c{name}") for name in _FROM_LIBCUXX for header in (f"{name}.h", f"c{name}")},
    **{name: _as_std(name) for name in ("array", "limits", "type_traits", "utility")},
    "float.h": _FLOAT,
    "cfloat": _FLOAT,
    "math.h": _MATH,
    "cmath": _as_std("cmath") + _MATH,
    "cub/cub.cuh": "".join(f"#include <cub/{name}.cuh>\n" for name in _CUB.split()),
}


@functools.cache
def nvidia_folders() -> tuple[str, ...]:
    """The runtime's, those of CUB and libcu++, and the compiler's, from wheels or else a toolkit."""
    found = map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc"))
    return tuple(dict.fromkeys(filter(None, found)))


@functools.cache
def nvidia_versions() -> list[str]:
    """What tells one release of those headers from another."""
    names = ("cuda_runtime_api.h", "cuda/std/__cccl/version.h")
    files = [Path(folder, name) for folder in nvidia_folders() for name in names]
    return [f"{file} {file.stat().st_mtime_ns}" for file in files if file.exists()]
