// out[y][x] is the sum of weights[i][j] * image[y + i][x + j]. The image is WIDTH - 1 larger each way than out.
// A thread computes tile_size_x by tile_size_y results, a block's width and height apart.
constexpr int WIDTH = 15;
constexpr int OUT_COLS = block_size_x * tile_size_x, OUT_ROWS = block_size_y * tile_size_y;
constexpr int COLS = OUT_COLS + WIDTH - 1, ROWS = OUT_ROWS + WIDTH - 1;
// A warp that spans two rows meets no bank twice if they start a block's width of banks apart.
constexpr int PITCH = use_padding ? COLS + (32 + block_size_x % 32 - COLS % 32) % 32 : COLS;

__constant__ float weights[WIDTH * WIDTH];

__device__ __forceinline__ float load(const float* at) { return read_only ? __ldg(at) : *at; }

extern "C" __global__ void __launch_bounds__(block_size_x * block_size_y)
filter(float* out, const float* image, int size) {
  const int left = blockIdx.x * OUT_COLS, top = blockIdx.y * OUT_ROWS, side = size + WIDTH - 1;
#if use_shmem
  __shared__ float staged[ROWS][PITCH];
  for (int y = threadIdx.y; y < ROWS; y += block_size_y)
    for (int x = threadIdx.x; x < COLS; x += block_size_x)
      if (top + y < side && left + x < side) staged[y][x] = load(image + (top + y) * side + left + x);
  __syncthreads();
#endif

  float sums[tile_size_y][tile_size_x] = {};
#pragma unroll
  for (int i = 0; i < WIDTH; ++i)
#pragma unroll
    for (int j = 0; j < WIDTH; ++j)
#pragma unroll
      for (int v = 0; v < tile_size_y; ++v)
#pragma unroll
        for (int u = 0; u < tile_size_x; ++u) {
          const int y = threadIdx.y + v * block_size_y, x = threadIdx.x + u * block_size_x;
#if use_shmem
          sums[v][u] += weights[i * WIDTH + j] * staged[y + i][x + j];
#else
          const float* corner = image + min(top + y, size - 1) * side + min(left + x, size - 1);
          sums[v][u] += weights[i * WIDTH + j] * load(corner + i * side + j);
#endif
        }

#pragma unroll
  for (int v = 0; v < tile_size_y; ++v)
#pragma unroll
    for (int u = 0; u < tile_size_x; ++u) {
      const int y = top + threadIdx.y + v * block_size_y, x = left + threadIdx.x + u * block_size_x;
      if (y < size && x < size) out[y * size + x] = sums[v][u];
    }
}
