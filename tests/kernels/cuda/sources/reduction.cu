#include <cooperative_groups.h>
#include <stdint.h>

#include <cub/cub.cuh>

extern "C" __global__ void total(float* sums, const float* x, size_t n) {
  typedef cub::BlockReduce<float, block_size_x> Reduce;
  __shared__ Reduce::TempStorage storage;
  const auto block = cooperative_groups::this_thread_block();
  float sum = 0;
  for (uint64_t i = blockIdx.x * block_size_x + block.thread_rank(); i < n; i += gridDim.x * block_size_x) sum += x[i];
  sum = Reduce(storage).Sum(sum);
  if (block.thread_rank() == 0) sums[blockIdx.x] = sum;
}
