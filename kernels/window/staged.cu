// Window sums of a tile in shared memory, with no subtraction. RUN is at most 2r + 1.
//
// Each RUN neighbouring windows are suffixes of the run in which they start, a middle that all of them share,
// and prefixes of the run after that. The middle is `whole` runs, whose totals are made first, and `rest` more.

typedef decltype(widen(T())) Real;

// With CHECKED, places outside the line hold zero.
template <int CHECKED> struct Reader {
  Line<T> line;
  int start, length;
  __device__ __forceinline__ Real operator()(int i) const {
    T element{};
    if (!CHECKED || unsigned(start + i) < length) element = line[i];
    return widen(element);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS)
window_staged(TILING STAGED(T, out) STAGED(const T, x), int radius, unsigned pieces, int totals_place) {
  // Pieces of a line follow one another closely, so that their halos stay in the cache.
  const Long first = Long(blockIdx.x / col_sets % pieces) * tile_positions;
  TILE_OF(blockIdx.x / col_sets / pieces * col_sets + blockIdx.x % col_sets)
  const int positions = least(n - first, Long(tile_positions)), runs = (positions + RUN - 1) / RUN;
  // Places count from `first - radius`, and the line has `length` of them from `low`.
  const int low = most(radius - first, Long(0)), length = least(n - first, Long(positions + radius)) + radius - low;
  const Staged<T> x = STAGE(x, first - radius + low, length), out = STAGE(out, first, positions);
  x.start_loading();
  const int whole = (2 * radius + 1) / RUN - 1, rest = (2 * radius + 1) % RUN;
  Real* const totals = (Real*)(dynamic_shared + totals_place);
  const Divisor by_cols(tile.cols);
  await_copies<0>();
  __syncthreads();

  // Calls f with a run of a line, its number among `count` a line, and a maker of readers within `reach` of its start.
  // Warps that are clear of the line's ends check nothing.
  const auto each_run = [&](int count, int reach, const auto& f) {
    const Divisor by_count(count);
    for (int item = threadIdx.x; item - int(threadIdx.x % 32) < tile.lines * count; item += THREADS) {
      const int down = by_cols.into(item), col = item - down * tile.cols;
      const int row = by_count.into(down), run = down - row * count, start = run * RUN - low;
      const bool near_end = __any_sync(ALL_LANES, start < 0 || start + reach > length || (run + 1) * RUN > positions);
      const auto call = [&](auto checked) {
        f(row, run, col, [&](int first) { return Reader<decltype(checked){}>{x.line(row, start + first, col), start + first, length}; }, checked);
      };
      if (row < tile.rows) near_end ? call(Constant<1>()) : call(Constant<0>());
    }
  };
  const auto totals_at = [&](int row, int run, int col) { return totals + ((row * (runs + whole) + run) * tile.cols + col); };
  if (whole) {
    each_run(runs + whole, RUN, [&](int row, int run, int col, const auto& from, auto) {
      const auto read = from(0);
      Real total = read(0);
#pragma unroll
      for (int i = 1; i < RUN; ++i) total += read(i);
      *totals_at(row, run, col) = total;
    });
    __syncthreads();
  }
  each_run(runs, 2 * radius + RUN, [&](int row, int run, int col, const auto& from, auto checked) {
    const auto suffix = from(0), middle = from((whole + 1) * RUN), prefix = from(2 * radius);
    const Real* const own_totals = totals_at(row, run, col);
    Real carry = 0, sums[RUN] = {};
#pragma unroll 4
    for (int i = 1; i <= whole; ++i) carry += own_totals[i * tile.cols];
#pragma unroll 2
    for (int i = 0; i < rest; ++i) carry += middle(i);
#pragma unroll
    for (int i = 1; i < RUN; ++i) sums[i] = sums[i - 1] + prefix(i);
    const Line<T> to = out.line(row, run * RUN, col);
#pragma unroll
    for (int i = RUN - 1; i >= 0; --i) {
      T result;
      narrow(result, sums[i] + (carry += suffix(i)));
      if (!checked || i < positions - run * RUN) to[i] = result;
    }
  });
  __syncthreads();
  out.store();
}
