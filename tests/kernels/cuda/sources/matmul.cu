#include <cuda_bf16.h>
#include <cuda_fp16.h>

template <int TILE> __global__ void matmul(float* c, const half* a, const __nv_bfloat16* b, int n, float alpha) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  const int tx = threadIdx.x, ty = threadIdx.y, x = blockIdx.x * TILE + tx, y = blockIdx.y * TILE + ty;
  float sum = 0;
  for (int k = 0; k < n; k += TILE) {
    left[ty][tx] = y < n && k + tx < n ? __half2float(a[y * n + k + tx]) : 0.f;
    right[ty][tx] = x < n && k + ty < n ? __bfloat162float(b[(k + ty) * n + x]) : 0.f;
    __syncthreads();
    for (int i = 0; i < TILE; ++i) sum += left[ty][i] * right[i][tx];
    __syncthreads();
  }
  if (x < n && y < n) c[y * n + x] = alpha * sum;
}
