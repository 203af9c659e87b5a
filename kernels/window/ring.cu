// Window sums at a cost that does not depend on the radius, and with no subtraction. RUN is at most 2r.
//
// A block streams along its lines, and keeps their last 2r + STEP elements in a ring in shared memory.
// RUN windows end in a thread's new group. Each is a prefix of that group, a suffix of the RUN elements 2r
// before it, and a middle that all of them share: a few elements, and then whole groups, which come `radix`
// at a time from sums that were made when those groups were new.

extern "C" __global__ void __launch_bounds__(THREADS, 1024 / THREADS / (sizeof(Real) * RUN > 64 ? 2 : 1))
window_ring(LINE_PARAMETERS, int radius, int radix, int slots, int pitch, int sum_pitch) {
  const Line line = THIS_LINE;
  const Index stop = least(line.start + chunk, n);
  const Index low = most(line.start - radius, Index(0)), high = least(stop + radius, line.end);
  Real* const ring = (Real*)dynamic_shared + line.own * pitch;
  Real* const totals = (Real*)dynamic_shared + LINES * pitch + line.own * sum_pitch;
  Real* const spans = totals + LINES * sum_pitch;
  Real* const spare = (Real*)dynamic_shared + LINES * (pitch + 2 * sum_pitch) + line.own * STEP;
  const int length = slots * RUN, whole = 2 * radius / RUN - 1, rest = 2 * radius % RUN;
  const int wide = radix > 1 ? whole / radix : 0;
  const auto behind = [&](int slot, int count) { return slot < count ? slot - count + slots : slot - count; };

  // Sums that reach back before the first group are never used, but they are formed.
  for (int slot = line.group; slot < slots; slot += GROUPS) totals[slot] = 0;
  Index first = line.start - (2 * radius + STEP - 1) / STEP * STEP;
  T next[RUN];
  line.load(next, first + radius, low, high);
  for (int slot = line.group; first < stop; first += STEP, slot = behind(slot, slots - GROUPS)) {
    Real sums[RUN];
#pragma unroll
    for (int i = 0; i < RUN; ++i) sums[i] = widen(next[i]);
    line.load(next, first + STEP + radius, low, high);
    if (!ACROSS) Line::trade(sums, spare + line.mine, APART, spare + line.group * RUN, 1);
    __syncthreads();
    // The first two groups are repeated after the last, so that no run of elements wraps round.
#pragma unroll
    for (int i = 0; i < RUN; ++i) ring[slot * RUN + i] = sums[i];
    if (slot < 2) {
#pragma unroll
      for (int i = 0; i < RUN; ++i) ring[length + slot * RUN + i] = sums[i];
    }
#pragma unroll
    for (int i = 1; i < RUN; ++i) sums[i] += sums[i - 1];
    totals[slot] = sums[RUN - 1];
    __syncthreads();
    if (wide) {
      Real span = sums[RUN - 1];
#pragma unroll 4
      for (int back = 1; back < radix; ++back) span += totals[behind(slot, back)];
      spans[slot] = span;
      __syncthreads();
    }
    if (first < line.start) continue;

    const Real* const left = ring + slot * RUN - 2 * radius + (slot * RUN < 2 * radius ? length : 0);
    Real carry = 0;
#pragma unroll 4
    for (int i = 0; i < wide; ++i) carry += spans[behind(slot, 1 + i * radix)];
#pragma unroll 4
    for (int i = wide * radix; i < whole; ++i) carry += totals[behind(slot, 1 + i)];
#pragma unroll
    for (int i = 0; i < RUN - 1; ++i)
      if (i < rest) carry += left[RUN + i];
#pragma unroll
    for (int i = RUN - 1; i >= 0; --i) sums[i] += carry += left[i];
    line.store(sums, first, spare);
  }
}
