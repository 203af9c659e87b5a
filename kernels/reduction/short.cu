// Reductions of lines of LENGTH elements that follow one another in memory. A thread has SETS sets of LINES
// neighbouring lines, and needs nothing from the others. The last block reads by elements.

extern "C" __global__ void __launch_bounds__(THREADS)
reduce_short(Long lines, const X* __restrict__ x, Out* __restrict__ out) {
  constexpr int n = LENGTH, APART = THREADS * LINES;
  const Long corner = Long(blockIdx.x) * SETS * APART;
  const auto write = [](Out* out_base, const auto& elements, int first) {
    Part part;
#pragma unroll
    for (int i = 0; i < n; ++i) part.take(widen(elements[first + i]), i);
    Whole total;
    total.take(part.value, part.index);
    WRITE(total, 0);
  };
  if (corner + SETS * APART > lines) {
    for (Long line = corner + threadIdx.x; line < lines; line += THREADS) write(out + line, x + line * n, 0);
    return;
  }
  const Long first = corner + threadIdx.x * LINES;
  Elements<X, LINES * n, X_MOVE> held[SETS];
#pragma unroll
  for (int set = 0; set < SETS; ++set) held[set].load(x + (first + set * APART) * n);
#pragma unroll
  for (int set = 0; set < SETS; ++set) {
    Out results[LINES];
#pragma unroll
    for (int line = 0; line < LINES; ++line) write(results + line, held[set], line * n);
    Elements<Out, LINES, OUT_MOVE>::store(out + first + set * APART, results);
  }
}
