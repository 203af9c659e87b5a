// Window sums of a tile in shared memory, with no subtraction. RUN is at most 2r + 1.
//
// Each RUN neighbouring windows are suffixes of the run in which they start, a middle that all of them share,
// and prefixes of the run after that. The middle is `whole` runs, whose totals are made first, and `rest` more.

typedef decltype(widen(T())) Real;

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

  const auto sum = [&](auto masked) {
    // Calls f with a run of a line and its number among `count` a line, and a reader of places from its start.
    const auto each_run = [&](int count, const auto& f) {
      const Divisor by_count(count);
      for (int item = threadIdx.x; item < tile.lines * count; item += THREADS) {
        const int down = by_cols.into(item), col = item - down * tile.cols;
        const int row = by_count.into(down), run = down - row * count, start = run * RUN - low;
        const T* const from = x.at(row, start, col);
        f(row, run, col, [&](int i) { return !masked || unsigned(start + i) < length ? widen(from[i * x.step_pitch]) : Real(0); });
      }
    };
    const auto totals_at = [&](int row, int run, int col) { return totals + ((row * (runs + whole) + run) * tile.cols + col); };
    if (whole) {
      each_run(runs + whole, [&](int row, int run, int col, const auto& read) {
        Real total = read(0);
#pragma unroll
        for (int i = 1; i < RUN; ++i) total += read(i);
        *totals_at(row, run, col) = total;
      });
      __syncthreads();
    }
    each_run(runs, [&](int row, int run, int col, const auto& read) {
      Real carry = 0, sums[RUN] = {};
#pragma unroll 4
      for (int i = 1; i <= whole; ++i) carry += totals_at(row, run, col)[i * tile.cols];
#pragma unroll 2
      for (int i = 0; i < rest; ++i) carry += read((whole + 1) * RUN + i);
#pragma unroll
      for (int i = 1; i < RUN; ++i) sums[i] = sums[i - 1] + read(2 * radius + i);
      T* const to = out.at(row, run * RUN, col);
#pragma unroll
      for (int i = RUN - 1; i >= 0; --i) {
        carry += read(i);
        if (!masked || i < positions - run * RUN) narrow(to[i * out.step_pitch], sums[i] + carry);
      }
    });
  };
  length == runs * RUN + 2 * radius ? sum(Constant<0>()) : sum(Constant<1>());
  __syncthreads();
  out.store();
}
