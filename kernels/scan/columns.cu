// Scans down a strided axis. A tile is DEPTH x LANES threads, each with RUN rows of VECTOR columns in its
// registers. A thread totals its rows, one thread for each column scans those totals in shared memory, and
// then each runs the serial loop over its rows from the value before them.
//
// Without LOOK_BACK a block walks down its columns, and loads a tile while it scans the one before. With it a
// block takes one tile, by ticket. That starts from the value DEPTH tiles up and the totals in between, so
// the order of operations does not depend on timing.
//
// Blocks drift apart, and a sector that two of them write at different times costs a read as well. With an
// OVERLAP of one sector between neighbouring tiles, each is written by the block in whose own lines it starts.

constexpr int DEPTH = THREADS / LANES, WIDTH = LANES * VECTOR;
constexpr int SLOT = SLOT_WORDS * WIDTH;

// N neighbouring columns, kept as they were loaded so that halves share a register.
template <class T, int N, bool WORDS = (N > 1 && N * sizeof(T) >= 4)> struct Row {
  static constexpr int BYTES = N * sizeof(T);
  Pack<unsigned, BYTES / 4> words;
  __device__ __forceinline__ Real operator[](int column) const {
    T x;
    memcpy(&x, (const char*)&words + column % N * sizeof(T), sizeof(T));
    return widen(x);
  }
};
template <class T, int N> struct Row<T, N, false> {
  Pack<T, N> x;
  __device__ __forceinline__ Real operator[](int column) const { return widen(x.at[column % N]); }
};

// A thread's columns of one tensor, in the order of the scan, from its first row in the present tile.
template <class T, int N = VECTOR> struct Columns {
  char* top;
  Step step;  // in bytes

  __device__ __forceinline__ Columns(const T* start, Long stride, Long first, Long n, bool reverse)
      : top((char*)(start + (reverse ? n - 1 - first : first) * stride)), step((reverse ? -stride : stride) * Long(sizeof(T))) {}

  __device__ __forceinline__ Row<T, N>& operator[](int row) const { return *(Row<T, N>*)(top + Long(row) * step); }
  __device__ __forceinline__ void descend() { top += Long(DEPTH * RUN) * step; }

  // Of the RUN rows that start `ahead`, those from `low` to `high`, and zeros for the others.
  __device__ __forceinline__ void load(Row<T, N> (&to)[RUN], int ahead, int low, int high) const {
#pragma unroll
    for (int i = 0; i < RUN; ++i) to[i] = i >= low && i < high ? (*this)[ahead + i] : Row<T, N>{};
  }

  __device__ __forceinline__ void store(const Real (&values)[N], int row) const {
    Pack<T, N> packed;
#pragma unroll
    for (int j = 0; j < N; ++j) narrow(packed.at[j], values[j]);
    Row<T, N> whole;
    memcpy(&whole, &packed, sizeof whole);
    (*this)[row] = whole;
  }
};

// What a thread holds of a tile. Bit i of `heads` and `tails` is for row i.
struct Held {
  Row<X, VECTOR> x[RUN];
#if GATES
  Row<Gate, GATE_VECTOR> gate[RUN];
#endif
#if STATES
  Row<X, VECTOR> state[RUN];
#endif
  unsigned heads = 0, tails = 0;
};

// OUTER(F, x) lists the axes beyond the columns, from the innermost. A tile's lines may lie in several rows.
#define SIZE(_, i) , Long size##i
#define STRIDE(x, i) , Long x##_##i
#define VIEW(T, x) , T* __restrict__ x##_base, Long x##_step, Long x##_across OUTER(STRIDE, x)
#define LOCATE(_, i) const Long at##i = rest % unsigned(size##i); rest /= unsigned(size##i);
#define OFFSET(x, i) + at##i * x##_##i
#define TOP(x) {x##_base + column * x##_across OUTER(OFFSET, x), x##_step, first, n, bool(reverse)}

extern "C" __global__ void __launch_bounds__(THREADS)
scan_columns(Long n, Long lines, Long cols, int reverse OUTER(SIZE, _) VIEW(Out, out)
#if STATES
             VIEW(Gate, gate_out)
#endif
#if GATES
             VIEW(const Gate, gate)
#endif
             VIEW(const X, x)
#if STATES
             VIEW(const X, state)
#endif
#if INITIAL
             VIEW(const Initial, initial)
#endif
#if SEGMENTS
             , const signed char* __restrict__ heads
#if STATES
             , const signed char* __restrict__ tails
#endif
#endif
#if LOOK_BACK
             , int groups, Long* status
#endif
) {
  State (*const totals)[WIDTH] = (State(*)[WIDTH])dynamic_shared;
  Real* const carries = (Real*)(totals + DEPTH * (1 + LOOK_BACK));
  const int lane = threadIdx.x % LANES, depth = threadIdx.x / LANES;
  unsigned rest = blockIdx.x;
  Long first = depth * RUN;
#if LOOK_BACK
  // Groups take turns, so that with many of them the tiles above finished long ago.
  unsigned* const shared_ticket = (unsigned*)(carries + WIDTH);
  if (threadIdx.x == 0) *shared_ticket = atomicAdd((unsigned*)status, 1u);
  __syncthreads();
  const int ticket = *shared_ticket, tile = ticket / groups;
  rest = ticket % groups, first += Long(tile) * DEPTH * RUN;
#endif
  const Long line = Long(rest) * (WIDTH - OVERLAP) + lane * VECTOR, end = line < lines ? n : 0;
  rest = Count(line) / Count(cols);
  const Long column = line - rest * cols;
  OUTER(LOCATE, _)
  const int in_row = least(column, Long(OVERLAP));
  Columns<Out> out = TOP(out);
  Columns<X> x = TOP(x);
#if GATES
  Columns<Gate, GATE_VECTOR> gate = TOP(gate);
#endif
#if STATES
  Columns<Gate> gate_out = TOP(gate_out);
  Columns<X> state = TOP(state);
#endif

  // Thread j of a lane scans the totals of the lane's column j, which lie at [threadIdx.x].
  const bool scans = depth < VECTOR;
  Real starts[VECTOR], carry = identity();
#pragma unroll
  for (int j = 0; j < VECTOR; ++j) {
    starts[j] = identity();
#if INITIAL
    if (end) starts[j] = widen(initial_base[(column + j) * initial_across OUTER(OFFSET, initial)]);
    if (j == depth && !BACKWARD) carry = starts[j];
#endif
  }

  const auto rows_from = [&](Long row) { return int(least(most(end - row, Long(-1)), Long(RUN + 1))); };
  // The backward pass takes each gain from the row before, and each forward state from the row after.
  const auto load = [&](Held& held, int ahead) {
    const Long row = first + ahead;
    const int rows = rows_from(row);
    x.load(held.x, ahead, 0, rows);
#if GATES
    gate.load(held.gate, ahead - BACKWARD, BACKWARD && row == 0, rows);
#endif
#if STATES
    state.load(held.state, ahead + 1, 0, rows - 1);
    held.tails = INITIAL && rows > 0 && rows <= RUN ? 1u << (rows - 1) : 0;
#endif
#if SEGMENTS
    held.heads = 0;
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
      const Long at = reverse ? n - 1 - row - i : row + i;
      if (row + i < n) held.heads |= unsigned(heads[at]) << i;
#if STATES
      if (row + i < n) held.tails |= unsigned(tails[at]) << i;
#endif
    }
#endif
  };
  const auto element = [&](const Held& held, int i, int j) {
    State own{held.x[i][j]};
#if GATES
    own.gain = held.gate[i][j];
#endif
#if SEGMENTS
    if (held.heads >> i & 1) own.value = GATED && !BACKWARD ? own.after(starts[j]) : own.value, own.head = true;
#endif
    return own;
  };

  Held now;
  load(now, 0);
  for (;; first += DEPTH * RUN) {
    Held next;
    if (!LOOK_BACK) load(next, DEPTH * RUN);
    Real own_totals[VECTOR];
    const auto add_up = [&](auto care) {
      bool finite = true;
#pragma unroll
      for (int j = 0; j < VECTOR; ++j) {
        State total = element(now, 0, j);
        if constexpr (ADDS_POWERS) {
          Powers powers;
          powers.add<RUN>([&](int i) { return now.x[i][j]; });
          total.value = own_totals[j] = powers.total();
        } else {
#pragma unroll
          for (int i = 1; i < RUN; ++i) total.template extend<decltype(care)() != 0>(element(now, i, j));
        }
        totals[depth][j * LANES + lane] = total;
        finite &= total.gain - total.gain == 0;
      }
      return finite;
    };
    const bool finite = add_up(Constant<0>());
    if (!finite) add_up(Constant<1>());
    __syncthreads();
    State whole{identity()};
    if (scans) {
#pragma unroll 8
      for (int d = 0; d < DEPTH; ++d) {
        const State own = totals[d][threadIdx.x];
        totals[d][threadIdx.x] = whole;
        whole.extend(own);
      }
    }
#if LOOK_BACK
    Word* const slot = (Word*)status + TICKET_WORDS + Long(ticket) * SLOT;
    if (scans) {
      publish<WIDTH>(slot + threadIdx.x, VALUE, whole.value, whole.head);
      if (GATED) publish<WIDTH>(slot + threadIdx.x, GAIN, whole.gain);
    }
    State above[VECTOR];
#pragma unroll
    for (int j = 0; j < VECTOR; ++j) above[j] = {identity()};
    for (bool found = tile + depth < DEPTH; !found;) {
      found = true;
#pragma unroll
      for (int j = 0; j < VECTOR; ++j) {
        Word* const theirs = slot - Long(DEPTH - depth) * groups * SLOT + j * LANES + lane;
        bool head;
#if GATES
        if (depth) found &= fetch<WIDTH>(theirs, GAIN, above[j].gain, head);
#endif
        found &= fetch<WIDTH>(theirs, depth ? VALUE : LAST, above[j].value, head);
#if SEGMENTS
        above[j].head = head;
#endif
      }
    }
#pragma unroll
    for (int j = 0; j < VECTOR; ++j) totals[DEPTH + depth][j * LANES + lane] = above[j];
    __syncthreads();
    if (scans) {
      if (tile >= DEPTH) carry = totals[DEPTH][threadIdx.x].value;
      State between{identity()};
#pragma unroll 8
      for (int d = 1; d < DEPTH; ++d) between.extend(totals[DEPTH + d][threadIdx.x]);
      carry = between.after(carry);
      publish<WIDTH>(slot + threadIdx.x, LAST, whole.after(carry));
    }
#endif
    if (scans) carries[threadIdx.x] = carry, carry = whole.after(carry);
    __syncthreads();

    Real values[VECTOR];
#pragma unroll
    for (int j = 0; j < VECTOR; ++j) values[j] = totals[depth][j * LANES + lane].after(carries[j * LANES + lane]);
    const int rows = rows_from(first);
    bool plain = finite && rows >= RUN;
    RunningPowers powers[VECTOR];
    if constexpr (RunningPowers::SUITS_RESULTS) {
#pragma unroll
      for (int j = 0; j < VECTOR; ++j) powers[j].before = values[j], plain &= RunningPowers::suits(values[j], own_totals[j]);
    }
    const auto write = [&](auto care) {
#pragma unroll
      for (int i = 0; i < RUN; ++i) {
        if (care && i >= rows) return;
        Real results[VECTOR];
#pragma unroll
        for (int j = 0; j < VECTOR; ++j) {
          const State own = element(now, i, j);
          const Real before = own.head ? identity() : values[j];
          if constexpr (RunningPowers::SUITS_RESULTS && !decltype(care)()) values[j] = powers[j].after(own.value);
          else values[j] = own.template after<decltype(care)() != 0>(values[j]);
          results[j] = EXCLUSIVE ? before : values[j];
        }
        const int in_sector = (unsigned long long)&out[i] % 32 / sizeof(Out);
        if (OVERLAP && unsigned(lane - least(in_sector, in_row)) >= WIDTH - OVERLAP) continue;
        out.store(results, i);
#if STATES
#pragma unroll
        for (int j = 0; j < VECTOR; ++j) results[j] *= now.tails >> i & 1 ? starts[j] : now.state[i][j];
        gate_out.store(results, i);
#endif
      }
    };
    plain ? write(Constant<0>()) : write(Constant<1>());
    if (LOOK_BACK || first + (DEPTH - depth) * RUN >= n) return;
    now = next;
    out.descend(), x.descend();
#if GATES
    gate.descend();
#endif
#if STATES
    gate_out.descend(), state.descend();
#endif
  }
}
