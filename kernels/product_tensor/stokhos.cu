// Stokhos's algorithm. A block takes a matrix row, BLOCK entries at a time, and keeps their vectors in shared
// memory; without STAGE_A, only those of x. LANES threads share each row of the tensor.
// A SYMMETRIC tensor is stored for j >= k, with its diagonal halved.

extern "C" __global__ void __launch_bounds__(THREADS, least(1536 / THREADS, 24))
galerkin_stokhos(MATRIX_PARAMETERS, const int* __restrict__ starts, const unsigned* __restrict__ pairs,
                 const T* __restrict__ weights) {
  T* const sums = (T*)dynamic_shared;
  T* const staged_x = sums + P;
  T* const staged_a = staged_x + P * BLOCK;
  const Long row = blockIdx.x, end = END(row);
  for (int i = threadIdx.x; i < P; i += THREADS) sums[i] = NAN_IF(BAD_ROW(row));
  for (Long first = FIRST(row); first < end; first += BLOCK) {
    const int count = least(end - first, Long(BLOCK));
    __syncthreads();
#pragma unroll 2
    for (int at = threadIdx.x; at < count * P; at += THREADS) {
      const int e = at / P, i = at % P;
      const Long column = COLUMN(first + e, end);
      staged_x[i * BLOCK + e] = EXISTS(column) ? X(column, i) : NAN_IF(true);
      if (STAGE_A) staged_a[i * BLOCK + e] = VALUE(first + e, i);
    }
    __syncthreads();
    const auto a = [&](int e, int j) { return STAGE_A ? staged_a[j * BLOCK + e] : VALUE(first + e, j); };
    for (int top = threadIdx.x / 32 * (32 / LANES); top < P; top += THREADS / LANES) {
      const int i = top + threadIdx.x % 32 / LANES, stop = i < P ? starts[i + 1] : 0;
      T sum = 0;
#pragma unroll 1
      for (int term = starts[i] + threadIdx.x % LANES; term < stop; term += LANES) {
        const int j = pairs[term] & 0xffff, k = pairs[term] >> 16;
        T products = 0;
        const auto add = [&](int e) {
          products += a(e, j) * staged_x[k * BLOCK + e];
          if (SYMMETRIC) products += a(e, k) * staged_x[j * BLOCK + e];
        };
        if (count == BLOCK) {
#pragma unroll
          for (int e = 0; e < BLOCK; ++e) add(e);
        } else {
#pragma unroll 2
          for (int e = 0; e < count; ++e) add(e);
        }
        sum += weights[term] * products;
      }
      sum = lane_sum<LANES>(sum);
      if (threadIdx.x % LANES == 0 && i < P) sums[i] += sum;
    }
  }
  __syncthreads();
  for (int i = threadIdx.x; i < P; i += THREADS) Y(row, i) = sums[i];
}
