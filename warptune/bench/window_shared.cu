// The usual hand-written window sum: a tile and its halo in shared memory, and a loop over each window.
// 256 threads take four outputs each, and the radius is compiled in.

extern "C" __global__ void window_shared(const float* __restrict__ in, float* __restrict__ out, int n) {
  __shared__ float tile[1024 + 2 * RADIUS];
  const int first = blockIdx.x * 1024;
#pragma unroll
  for (int i = 0; i < 1024 + 2 * RADIUS; i += 256) {
    const int slot = i + threadIdx.x, at = first - RADIUS + slot;
    if (slot < 1024 + 2 * RADIUS) tile[slot] = at >= 0 && at < n ? in[at] : 0;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 1024; i += 256) {
    float sum = 0;
#pragma unroll 32
    for (int shift = 0; shift <= 2 * RADIUS; ++shift) sum += tile[i + threadIdx.x + shift];
    if (first + i + threadIdx.x < n) out[first + i + threadIdx.x] = sum;
  }
}
