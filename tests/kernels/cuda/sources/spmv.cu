#include <cstdint>

struct Csr {
  std::uint32_t rows;
  const std::int64_t* __restrict__ starts;
  const std::int32_t* columns;
  const float* values;
};

__global__ void spmv(float* y, const Csr matrix, const float* x) {
  const unsigned thread = blockIdx.x * blockDim.x + threadIdx.x, row = thread / lanes;
  float sum = 0;
  if (row < matrix.rows)
    for (auto at = matrix.starts[row] + thread % lanes; at < matrix.starts[row + 1]; at += lanes)
      sum += matrix.values[at] * x[matrix.columns[at]];
  for (int apart = lanes / 2; apart; apart /= 2) sum += __shfl_xor_sync(0xffffffffu, sum, apart);
  if (row < matrix.rows && thread % lanes == 0) y[row] = sum;
}
