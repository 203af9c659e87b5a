// out[y][x] is the sum of weights[i][j] * image[y + i][x + j]. The image is WIDTH - 1 larger each way than out.
// A thread computes tile_y results of one column.
#include <stdint.h>

__constant__ float weights[17 * 17];

template <class T, int WIDTH> __global__ void convolve(T* out, const T* __restrict__ image, uint32_t size) {
  constexpr int ROWS = block_y * tile_y + WIDTH - 1, COLS = block_x + WIDTH - 1;
  __shared__ T staged[ROWS][COLS];
  const uint32_t top = blockIdx.y * block_y * tile_y, left = blockIdx.x * block_x, pitch = size + WIDTH - 1;
  for (int y = threadIdx.y; y < ROWS; y += block_y)
    for (int x = threadIdx.x; x < COLS; x += block_x)
      if (top + y < pitch && left + x < pitch) staged[y][x] = image[uint64_t(top + y) * pitch + left + x];
  __syncthreads();

#pragma unroll
  for (int tile = 0; tile < tile_y; ++tile) {
    const int y = threadIdx.y + tile * block_y, x = threadIdx.x;
    T sum = 0;
#pragma unroll
    for (int i = 0; i < WIDTH; ++i)
#pragma unroll
      for (int j = 0; j < WIDTH; ++j) sum += weights[i * WIDTH + j] * staged[y + i][x + j];
    if (top + y < size && left + x < size) out[uint64_t(top + y) * size + left + x] = sum;
  }
}
