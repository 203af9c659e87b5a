// Window sums of any radius r = a * STEP + b, with a >= 1. Each block takes one step, so a line has
// `chunks` of them. The windows of step j share a middle: the last b elements of step j - a, the steps
// between, and the first b elements of step j + a. Each adds a suffix on its left and a prefix on its right.

constexpr int PITCH = GROUPS + 1;

// Each step's total, and the sums of its first and last `rest` elements.
extern "C" __global__ void __launch_bounds__(THREADS)
window_totals(LINE_PARAMETERS, int rest, Real* totals, Real* heads, Real* tails) {
  __shared__ Real by_group[3][LINES][PITCH];
  const Line line = THIS_LINE;
  T values[RUN];
  line.load(values, line.start, 0, line.end);
  Real sums[3] = {};
#pragma unroll
  for (int i = 0; i < RUN; ++i) {
    const int at = line.mine + i * APART;
    sums[0] += widen(values[i]);
    if (at < rest) sums[1] += widen(values[i]);
    if (at >= STEP - rest) sums[2] += widen(values[i]);
  }
  for (int i = 0; i < 3; ++i) by_group[i][line.own][line.group] = sums[i];
  __syncthreads();
  if (line.group < 3 && line.end) {
    Real sum = 0;
    for (int group = 0; group < GROUPS; ++group) sum += by_group[line.group][line.own][group];
    (line.group == 0 ? totals : line.group == 1 ? heads : tails)[Long(line.number) * line.chunks + line.piece] = sum;
  }
}

// `middles` holds the sums of the steps between.
extern "C" __global__ void __launch_bounds__(THREADS)
window_ends(LINE_PARAMETERS, Index radius, const Real* middles, const Real* heads, const Real* tails) {
  __shared__ Real by_group[LINES][2 * GROUPS + 1], spares[ACROSS ? 1 : LINES * STEP];
  const Line line = THIS_LINE;
  Real* const spare = spares + (ACROSS ? 0 : line.own * STEP);
  T loaded[2][RUN];
  line.load(loaded[0], line.start - radius, 0, line.end);
  line.load(loaded[1], line.start + radius, 0, line.end);
  Real middle = 0, left[RUN], right[RUN];
  if (line.end) {
    const Long at = Long(line.number) * line.chunks + line.piece;
    const Index apart = radius / STEP;
    middle = middles[at] + (line.piece + apart < line.chunks ? heads[at + apart] : 0) + (line.piece >= apart ? tails[at - apart] : 0);
  }
#pragma unroll
  for (int i = 0; i < RUN; ++i) left[i] = widen(loaded[0][i]), right[i] = widen(loaded[1][i]);
  if (!ACROSS) {
    Line::trade(left, spare + line.mine, APART, spare + line.group * RUN, 1);
    Line::trade(right, spare + line.mine, APART, spare + line.group * RUN, 1);
  }
#pragma unroll
  for (int i = 1; i < RUN; ++i) left[RUN - 1 - i] += left[RUN - i], right[i] += right[i - 1];
  by_group[line.own][line.group] = left[0], by_group[line.own][GROUPS + line.group] = right[RUN - 1];
  __syncthreads();
  // The left groups after this one, and then the right groups before it.
  Real near = 0;
#pragma unroll 8
  for (int i = 1; i < GROUPS; ++i) near += by_group[line.own][line.group + i];
#pragma unroll
  for (int i = 0; i < RUN; ++i) right[i] += left[i] + (near + middle);
  line.store(right, line.start, spare);
}
