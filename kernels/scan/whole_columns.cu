// Scans down a strided axis in which a thread walks down VECTOR whole columns. It applies the operator once
// for each element and waits for no other thread. It loads RUN rows while it scans the RUN before them.

extern "C" __global__ void __launch_bounds__(THREADS)
scan_whole_columns(Long n, Long lines, Long cols OUTER(SIZE, _) VIEW(Out, out) VIEW(const X, x)) {
  const Long line = (Long(blockIdx.x) * THREADS + threadIdx.x) * VECTOR;
  if (line >= lines) return;
  struct { unsigned rest; } tile{unsigned(Count(line) / Count(cols))};
  const Long column = line - tile.rest * cols, first = REVERSE ? n - 1 : 0;
  OUTER(LOCATE, _)
  const X* from = x_base + (first * x_step + column * x_across + tile.rest * x_row OUTER(OFFSET, x));
  Out* to = out_base + (first * out_step + column * out_across + tile.rest * out_row OUTER(OFFSET, out));

  typedef Elements<X, VECTOR, VECTOR * sizeof(X)> Row;
  struct Rows { Row at[RUN]; };
  const auto load = [&](Long left) {
    const int count = least(left, Long(RUN));
    Rows rows = {};
#pragma unroll
    for (int i = 0; i < RUN; ++i, from += REVERSE ? -x_step : x_step)
      if (i < count) rows.at[i].load(from);
    return rows;
  };
  Real values[VECTOR];
#pragma unroll
  for (Real& value : values) value = Real(IDENTITY);
  Rows now = load(n);
#pragma unroll 1
  for (Long left = n; left > 0; left -= RUN) {
    const Rows next = load(left - RUN);
    const int count = least(left, Long(RUN));
#pragma unroll
    for (int i = 0; i < RUN; ++i, to += REVERSE ? -out_step : out_step) {
      if (i >= count) return;
      Out results[VECTOR];
#pragma unroll
      for (int j = 0; j < VECTOR; ++j) {
        const Real before = values[j];
        values[j] = join(before, Real(widen(now.at[i][j])));
        narrow(results[j], EXCLUSIVE ? before : values[j]);
      }
      Elements<Out, VECTOR, VECTOR * sizeof(Out)>::store(to, results);
    }
    now = next;
  }
}
