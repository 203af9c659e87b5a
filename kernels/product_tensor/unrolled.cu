// Straight-line code for one small tensor. LANES threads share a matrix row, and each takes whole entries,
// BATCH at a time, as vectors of VEC elements. TERMS adds one entry's terms to `sums`, from `a` and `u`.

extern "C" __global__ void __launch_bounds__(THREADS) galerkin_unrolled(MATRIX_PARAMETERS) {
  const Long row = (Long(blockIdx.x) * THREADS + threadIdx.x) / LANES;
  const int lane = threadIdx.x % LANES;
  const Long end = row < rows ? END(row) : 0;
  T sums[P] = {};
  bool fault = row < rows && BAD_ROW(row);
#pragma unroll 1
  for (Long first = (row < rows ? FIRST(row) : 0) + lane; first < end; first += LANES * BATCH) {
    Pack<T, VEC> loaded[BATCH][2][P / VEC] = {};
    Long column[BATCH];
#pragma unroll
    for (int b = 0; b < BATCH; ++b) column[b] = COLUMN(first + b * LANES, end);
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
#pragma unroll
      for (int i = 0; i < P / VEC; ++i) {
        if (first + b * LANES < end) loaded[b][0][i] = *(const Pack<T, VEC>*)&VALUE(first + b * LANES, i * VEC);
        if (EXISTS(column[b])) loaded[b][1][i] = *(const Pack<T, VEC>*)&X(column[b], i * VEC);
      }
    }
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      fault |= first + b * LANES < end && !EXISTS(column[b]);
      T a[P], u[P], product;
#pragma unroll
      for (int i = 0; i < P; ++i) a[i] = loaded[b][0][i / VEC].at[i % VEC], u[i] = loaded[b][1][i / VEC].at[i % VEC];
      TERMS
    }
  }
  const T mark = lane_sum<LANES>(NAN_IF(fault));
  T mine[(P + LANES - 1) / LANES];
#pragma unroll
  for (int i = 0; i < P; ++i) {
    const T sum = lane_sum<LANES>(sums[i]);
    if (i % LANES == 0 || lane == i % LANES) mine[i / LANES] = sum;
  }
#pragma unroll
  for (int i = 0; i < P; i += LANES)
    if (row < rows && i + lane < P) Y(row, i + lane) = mine[i / LANES] + mark;
}
