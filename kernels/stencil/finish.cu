// Block i adds up row i of the [3, count] partial products.

typedef decltype(widen(T())) Real;

extern "C" __global__ void __launch_bounds__(1024) stencil_finish(const Real* partial, Long count, T* out, Long stride) {
  __shared__ double by_warp[32];
  double sum = 0;
#pragma unroll 8
  for (Long i = threadIdx.x; i < count; i += blockDim.x) sum += partial[blockIdx.x * count + i];
  sum = lane_sum(sum);
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = sum;
  __syncthreads();
  if (threadIdx.x < 32) {
    sum = lane_sum(threadIdx.x < blockDim.x / 32 ? by_warp[threadIdx.x] : 0.0);
    if (threadIdx.x == 0) narrow(out[blockIdx.x * stride], Real(sum));
  }
}
