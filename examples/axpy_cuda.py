"""A second variant of axpy, in CUDA C++.

Try: warptune tune axpy n=2^26 --module examples/axpy.py --module examples/axpy_cuda.py
"""

from typing import Any

import torch

import warptune

SOURCE = """
extern "C" __global__ void axpy(const float* x, const float* y, float* out, long long n) {
    long long first = (long long)blockIdx.x * blockDim.x * ITEMS + threadIdx.x;
    #pragma unroll
    for (int item = 0; item < ITEMS; ++item) {
        long long i = first + item * blockDim.x;
        if (i < n) out[i] = 2 * x[i] + y[i];
    }
}
"""
axpy_kernel = warptune.CudaKernel("axpy", SOURCE)


def unrolled(problem: Any, *tensors: torch.Tensor, items: int, num_warps: int) -> None:
    blocks = -(-problem.n // (32 * num_warps * items))
    axpy_kernel[(blocks,)](*tensors, problem.n, num_warps=num_warps, ITEMS=items)


knobs = {"items": [1, 2, 4, 8], "num_warps": [2, 4, 8, 16]}
warptune.register("axpy", warptune.Variant(name="unrolled", launch=unrolled, knobs=knobs))
