// A block owns a tile of (y, x) and marches along z. Each plane is read once, and adds its terms to the
// DEPTH output planes that a thread carries in registers.
//
// A thread owns ROWS adjacent rows of COLS vectors of VEC elements; its vectors lie TX vectors apart.
// With STAGES, planes are copied into a ring in shared memory, that many deep. Without, BATCH planes at a
// time are read through the cache. With SHUFFLE, the vectors left and right come from the next lanes.

constexpr Tap TAP[COUNT + 1] = {TAPS MIDDLE};
constexpr int READS = COUNT + (DOTS || !COUNT);  // the products need the centre, whatever its weight

constexpr Tap corner(bool far) {
  Tap c = TAP[0];
  for (int t = 1; t < READS; ++t) {
    c.z = far ? most(c.z, TAP[t].z) : least(c.z, TAP[t].z);
    c.y = far ? most(c.y, TAP[t].y) : least(c.y, TAP[t].y);
    c.x = far ? most(c.x, TAP[t].x) : least(c.x, TAP[t].x);
  }
  return c;
}

constexpr Tap LOW = corner(false), HIGH = corner(true);
constexpr int DEPTH = HIGH.z - LOW.z + 1, LINES = ROWS + HIGH.y - LOW.y;
constexpr int LEFT = floor_div(LOW.x, VEC), SPAN = floor_div(VEC - 1 + HIGH.x, VEC) - LEFT + 1;
constexpr int TY = THREADS / TX, LANES = least(TX, 32);
constexpr int TILE_ROWS = TY * ROWS + LINES - ROWS, PITCH = TX * COLS + SPAN - 1, TILE = TILE_ROWS * PITCH;
constexpr int COPIES = (TILE + THREADS - 1) / THREADS;

typedef Pack<T, VEC> Vector;

// The least aligned part of vector `group` of line `line` of a thread's neighbourhood that holds all it needs.
struct Part { int first, size; };
constexpr Part needed(int line, int group) {
  int low = VEC, high = -1;
  for (int t = 0; t < READS; ++t) {
    const int row = line + LOW.y - TAP[t].y, from = TAP[t].x - (group + LEFT) * VEC;
    if (row >= 0 && row < ROWS && from < VEC && from > -VEC)
      low = least(low, most(from, 0)), high = most(high, least(from + VEC, VEC) - 1);
  }
  if (high < 0) return {0, 0};
  int size = 1;
  while (low / size != high / size) size *= 2;
  return {low / size * size, size};
}

// 1 or -1 if that vector is another lane's own, and so can be shuffled in.
constexpr int lane_of(int line, int group) {
  const int side = group + LEFT;
  return SHUFFLE && (side == 1 || side == -1) && needed(line, -LEFT).size == VEC ? side : 0;
}

struct Patch {
  Real at[COLS][LINES][SPAN * VEC];

  // fetch(part, col, line, vector, first, wanted) reads `part`, which is zeros beforehand.
  template <class Fetch> __device__ __forceinline__ void load(const Fetch& fetch) {
    unroll<COLS * LINES * SPAN>([&](auto i) {
      constexpr int col = i / (LINES * SPAN), line = i / SPAN % LINES, group = i % SPAN;
      constexpr Part need = needed(line, group);
      if constexpr (need.size > 0) {
        constexpr int side = lane_of(line, group);
        Pack<T, need.size> part = {};
        fetch(part, col, line, group, need.first, !side || threadIdx.x % LANES == (side < 0 ? 0 : LANES - 1));
#pragma unroll
        for (int e = 0; e < need.size; ++e) at[col][line][group * VEC + need.first + e] = widen(part.at[e]);
      }
    });
  }

  __device__ __forceinline__ void shuffle() {
    unroll<SHUFFLE * COLS * LINES * SPAN>([&](auto i) {
      constexpr int col = i / (LINES * SPAN), line = i / SPAN % LINES, group = i % SPAN;
      constexpr Part need = needed(line, group);
      constexpr int side = lane_of(line, group);
      if constexpr (side != 0) {
#pragma unroll
        for (int e = need.first; e < need.first + need.size; ++e) {
          const Real own = at[col][line][e - LEFT * VEC];
          const Real next = side < 0 ? __shfl_up_sync(ALL_LANES, own, 1, LANES) : __shfl_down_sync(ALL_LANES, own, 1, LANES);
          if (threadIdx.x % LANES != (side < 0 ? 0 : LANES - 1)) at[col][line][group * VEC + e] = next;
        }
      }
    });
  }

  __device__ __forceinline__ Real under(int col, int y, int x) const { return at[col][y - LOW.y][x - LEFT * VEC]; }
};

template <class F> __device__ __forceinline__ void each_output(const F& f) {
#pragma unroll
  for (int i = 0; i < COLS * ROWS * VEC; ++i) f(i, i / (ROWS * VEC), i / VEC % ROWS, i % VEC);
}

extern "C" __global__ void __launch_bounds__(THREADS) stencil_march(FIELD_PARAMETERS, Index planes) {
  const Index in_x = UNIT ? 1 : in_x_, out_x = UNIT ? 1 : out_x_;
  const unsigned across = (mx + TX * COLS * VEC - 1) / (TX * COLS * VEC), down = (my + TY * ROWS - 1) / (TY * ROWS);
  const int tx = threadIdx.x % TX, ty = threadIdx.x / TX;
  const Index left = Index(blockIdx.x % across) * (TX * COLS * VEC), x = left + tx * VEC;
  const Index top = Index(blockIdx.x / across % down) * (TY * ROWS), y = top + ty * ROWS;
  const Index z = Index(blockIdx.x / across / down) * planes;
  const int steps = int(least(planes, mz - z)) + DEPTH - 1;

  // sums[k] and centres[k] belong to the output plane that will be complete in k steps.
  Real sums[DEPTH][COLS * ROWS * VEC] = {}, centres[DEPTH][COLS * ROWS * VEC] = {};
  Real weight[COUNT + 1];
#pragma unroll
  for (int t = 0; t < COUNT; ++t) weight[t] = weights[t];
  Products products;

  const auto advance = [&](Patch& patch, int step) {
    patch.shuffle();
    unroll<COUNT>([&](auto t) {
      constexpr Tap tap = TAP[t];
      const int k = HIGH.z - tap.z, dy = tap.y, dx = tap.x;
      each_output([&](int i, int col, int row, int e) { sums[k][i] += weight[t] * patch.under(col, row + dy, e + dx); });
    });
#if DOTS
    each_output([&](int i, int col, int row, int e) { centres[HIGH.z - MIDDLE.z][i] = patch.under(col, row + MIDDLE.y, e + MIDDLE.x); });
#endif
    const bool complete = step >= DEPTH - 1 && step < steps;
    Out* const plane = out + (z + step - (DEPTH - 1)) * out_z;
#pragma unroll
    for (int v = 0; v < COLS * ROWS; ++v) {
      const Index row = y + v % ROWS, col = x + v / ROWS * (TX * VEC);
      if (!complete || row >= my || col >= mx) continue;
#if DOTS
#pragma unroll
      for (int e = 0; e < VEC; ++e) products.add(centres[0][v * VEC + e], sums[0][v * VEC + e]);
#else
      Vector result;
#pragma unroll
      for (int e = 0; e < VEC; ++e) narrow(result.at[e], sums[0][v * VEC + e]);
      *(Vector*)(plane + (row * out_y + col * out_x)) = result;
#endif
    }
#pragma unroll
    for (int k = 0; k < DEPTH; ++k)
      each_output([&](int i, int, int, int) {
        sums[k][i] = k + 1 < DEPTH ? sums[(k + 1) % DEPTH][i] : Real(0);
        centres[k][i] = centres[(k + 1) % DEPTH][i];
      });
  };

#if STAGES
  Vector* const ring = (Vector*)dynamic_shared;
  Index source[COPIES];  // in a plane, or -1 outside the field
#pragma unroll
  for (int c = 0; c < COPIES; ++c) {
    const int slot = c * THREADS + threadIdx.x;
    const Index row = wrapped(top + LOW.y + slot / PITCH, ny), col = wrapped(left + (LEFT + slot % PITCH) * VEC, nx);
    source[c] = inside(row, ny) && inside(col, nx) ? row * in_y + col * in_x : -1;
  }
  const auto request = [&](int step, int stage) {
    const Index p = wrapped(z + LOW.z + step, nz);
    const bool exists = inside(p, nz);
    const T* const plane = in + (exists ? p * in_z : 0);
#pragma unroll
    for (int c = 0; c < COPIES; ++c) {
      const int slot = c * THREADS + threadIdx.x;
      if (step < steps && (c + 1 < COPIES || slot < TILE))
        start_copy(ring + stage * TILE + slot, (const Vector*)(plane + most(source[c], Index(0))), exists && source[c] >= 0);
    }
    commit_copies();
  };
#pragma unroll
  for (int step = 0; step < STAGES - 1; ++step) request(step, step);
  for (int step = 0, stage = 0; step < steps; ++step, stage = stage + 1 < STAGES ? stage + 1 : 0) {
    await_copies<STAGES - 2>();
    __syncthreads();
    request(step + STAGES - 1, stage ? stage - 1 : STAGES - 1);
    const Vector* const mine = ring + stage * TILE + ty * ROWS * PITCH + tx;
    Patch patch;
    patch.load([&](auto& part, int col, int line, int group, int first, bool wanted) {
      if (wanted) part = *(decltype(&part))(mine[line * PITCH + col * TX + group].at + first);
    });
    advance(patch, step);
  }
#else
  Index rows[LINES], cols[COLS][SPAN];
#pragma unroll
  for (int line = 0; line < LINES; ++line) rows[line] = wrapped(y + LOW.y + line, ny);
#pragma unroll
  for (int i = 0; i < COLS * SPAN; ++i) cols[i / SPAN][i % SPAN] = wrapped(x + (i / SPAN * TX + LEFT + i % SPAN) * VEC, nx);
#pragma unroll 1
  for (int step = 0; step < steps; step += BATCH) {
    Patch patches[BATCH];
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      const Index p = wrapped(z + LOW.z + step + b, nz);
      const bool exists = inside(p, nz) && step + b < steps;
      patches[b].load([&](auto& part, int col, int line, int group, int first, bool wanted) {
        const T* const start = in + (p * in_z + rows[line] * in_y);
        if (wanted && exists && inside(rows[line], ny) && inside(cols[col][group], nx))
          part = *(decltype(&part))(start + Long(cols[col][group]) * in_x + first);
      });
    }
#pragma unroll
    for (int b = 0; b < BATCH; ++b) advance(patches[b], step + b);
  }
#endif
  if (DOTS) products.publish(out);
}
