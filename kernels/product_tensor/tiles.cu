// G[j, k] = sum over a row's entries of A[e, j] x[c, k], and then C, with G on chip. schedule.py plans it.
//
// A block takes a matrix row. Its entries stream through STAGES buffers of ENTRIES, while each warp adds them
// to HELD tiles of G in registers: in float64 on the tensor CORES, or else in float32. The tiles then
// replace the buffers, and each thread adds up an equal share of C's terms. A large tensor takes several such
// PASSES. With FOLD the tiles are of G + G^T, so half as many serve a symmetric tensor.

constexpr int WARPS = THREADS / 32, OWN = (P + THREADS - 1) / THREADS, AHEAD = 4;
// A line is one entry's A or x. A step takes four of them on each side: A, x, A, x and x, A, x, A with FOLD,
// and otherwise A, A, A, A and x, x, x, x. Without CORES, four lines are interleaved.
constexpr int LINES = 2 * ENTRIES, FOUR_LINES = 4 * PITCH * sizeof(T);
constexpr int STEP_ENTRIES = FOLD ? 2 : 4, STEP_BYTES = STEP_ENTRIES / 2 * FOUR_LINES;
typedef Pack<unsigned, 4> Record;
struct alignas(8) Place { unsigned rows, cols; };
typedef Pack<T, CORES ? 1 : 4> Operand;

// From sm_90, the copy engine brings aligned lines, and a barrier in shared memory counts their bytes.
#if __CUDA_ARCH__ >= 900 && CORES && VEC * ITEMSIZE == 16
#define BULK 1
__device__ __align__(16) T zero_line[P];

__device__ __forceinline__ void copy_line(void* to, const T* from, unsigned barrier) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "n"(P * ITEMSIZE) : "memory");
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
                   unsigned(__cvta_generic_to_shared(to))), "l"(from), "n"(P * ITEMSIZE), "r"(barrier) : "memory");
}

__device__ __forceinline__ void await_lines(unsigned barrier, unsigned phase) {
  for (unsigned done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(done) : "r"(barrier), "r"(phase) : "memory");
}
#else
#define BULK 0
#endif

// Lane 4g + t holds a[g][t] and a[g + 8][t], b[t][g], and c[g][2t], c[g][2t + 1] and the same of row g + 8.
__device__ __forceinline__ void multiply_add(double (&c)[4], const double (&a)[2], double b) {
#if __CUDA_ARCH__ >= 900
  asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+d"(c[0]), "+d"(c[1]), "+d"(c[2]), "+d"(c[3]) : "d"(a[0]), "d"(a[1]), "d"(b));
#elif __CUDA_ARCH__ >= 800
  for (int half = 0; half < 2; ++half)
    asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+d"(c[2 * half]), "+d"(c[2 * half + 1]) : "d"(a[half]), "d"(b));
#else
  for (int t = 0; t < 4; ++t) {
    const double left[2] = {__shfl_sync(ALL_LANES, a[0], t, 4), __shfl_sync(ALL_LANES, a[1], t, 4)};
    for (int side = 0; side < 2; ++side) {
      const double right = __shfl_sync(ALL_LANES, b, (threadIdx.x % 4 * 2 + side) * 4 + t);
      c[side] += left[0] * right, c[2 + side] += left[1] * right;
    }
  }
#endif
}

// Hides a value from the compiler, which would otherwise keep each of its halves in a register.
__device__ __forceinline__ unsigned opaque(unsigned& x) {
#ifdef __CUDA_ARCH__
  asm volatile("" : "+r"(x));
#endif
  return x;
}

// Two rows of a tile, or its one or two columns, for N steps.
template <int N> struct Lines {
  Operand at[N][2];
  __device__ __forceinline__ void read(const unsigned char* from, unsigned offsets) {
#pragma unroll
    for (int n = 0; n < 2 * N; ++n) at[n / 2][n % 2] = *(const Operand*)(from + n / 2 * STEP_BYTES + (offsets >> n % 2 * 16 & 0xffff));
  }
};

template <int N> __device__ __forceinline__ void add_to_tile(Cell (&c)[4], const Lines<N>& rows, const Lines<N>& cols) {
#pragma unroll
  for (int s = 0; s < N; ++s) {
#if CORES
    multiply_add(c, {rows.at[s][0].at[0], rows.at[s][1].at[0]}, cols.at[s][0].at[0]);
#else
#pragma unroll
    for (int n = 0; n < 16; ++n) c[n % 4] += rows.at[s][n / 2 % 2].at[n / 4] * cols.at[s][n % 2].at[n / 4 ^ FOLD];
#endif
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, most(1, 512 / REGISTERS * 4 / WARPS))
galerkin_tiles(MATRIX_PARAMETERS, const Place* __restrict__ places, const Record* __restrict__ records,
               const int* __restrict__ starts, const int* __restrict__ bounds, const T* __restrict__ weights) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  T* const cells = (T*)dynamic_shared;
  unsigned char* const buffers = (unsigned char*)(cells + ZEROS);
  T* const slots = cells + ZEROS + most(WARPS * HELD * 128, STAGES * LINES * PITCH);  // the first is for a fault
  T* const few_weights = slots + 1 + P + THREADS;
  const Long row = blockIdx.x, first = FIRST(row), end = END(row);
  if (threadIdx.x < ZEROS) cells[threadIdx.x] = 0;
  for (int n = threadIdx.x; n < WEIGHTS; n += THREADS) few_weights[n] = weights[n];
  if (threadIdx.x == 0) slots[0] = 0;
  int fault = BAD_ROW(row);

  // TEAM threads copy a line. With BULK that is one, and the warps share the lines.
  constexpr int TEAM = BULK ? 1 : THREADS / LINES;
  const int line = BULK ? lane * WARPS + warp : CORES ? threadIdx.x / TEAM : threadIdx.x / (4 * TEAM) * 4 + threadIdx.x % 4;
  const int member = CORES ? threadIdx.x % TEAM : threadIdx.x / 4 % TEAM;
  const bool of_x = FOLD ? line % 2 : line / 4 % 2;
  const int own_entry = FOLD ? line / 2 : line / 8 * 4 + line % 4;
  const Long apart = of_x ? x_row : values_row, step = UNIT ? 1 : of_x ? x_step : values_step;
  const T* const source = (of_x ? x : values) + member * VEC * step;
  T* const target = (T*)buffers + (CORES ? line * PITCH + member * VEC : (line / 4 * PITCH + member) * 4 + line % 4);
  const auto column_of = [&](Long top) { return line < LINES && top + own_entry < end ? cols[(top + own_entry) * col_step] : Column(0); };
#if BULK
  __shared__ unsigned long long arrivals[STAGES];
  const unsigned barriers = __cvta_generic_to_shared(arrivals);
  unsigned phases = 0;
  if (threadIdx.x < STAGES) asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barriers + 8 * threadIdx.x), "n"(LINES) : "memory");
#endif
  const auto stage = [&](int buffer, Long top, Long column) {
    if (top < end && line < LINES) {
      const bool inside = top + own_entry < end, real = inside & EXISTS(column);
      fault |= inside & !real;
      const T* const from = source + (of_x ? column : top + own_entry) * apart;
      T* const to = target + buffer * LINES * PITCH;
#if BULK
      if (top + own_entry / STEP_ENTRIES * STEP_ENTRIES < end) copy_line(to, real ? from : zero_line, barriers + 8 * buffer);
      else asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barriers + 8 * buffer) : "memory");
#else
      typedef Pack<T, VEC> Vector;
#pragma unroll(32)
      for (int k = 0; k < P; k += TEAM * VEC)
        if (k + TEAM * VEC <= P || k + member * VEC < P) start_copy((Vector*)(to + (CORES ? k : 4 * k)), (const Vector*)(from + k * step), real);
#endif
    }
    if (!BULK) commit_copies();
  };

  T totals[OWN] = {};
#pragma unroll 1
  for (int pass = 0; pass < PASSES; ++pass) {
    Column ahead[STAGES];
#pragma unroll
    for (int s = 0; s < STAGES; ++s) ahead[s] = column_of(first + s * ENTRIES);
    const Place* const own_places = places + (pass * WARPS + warp) * (HELD + 1) * 32 + lane;
    Place held[HELD];
#pragma unroll
    for (int u = 0; u < HELD; ++u) held[u] = own_places[u * 32];
    const Place counts = own_places[HELD * 32];
#if BULK
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // the engine writes where threads have written
    __syncthreads();
#endif
#pragma unroll
    for (int s = 0; s < STAGES - 1; ++s) stage(s, first + s * ENTRIES, ahead[s]);

    // Through a shuffle, the compiler knows that all lanes agree, and branches past the loads that are not needed.
    const unsigned new_strips = __shfl_sync(ALL_LANES, counts.rows, 0), count = __shfl_sync(ALL_LANES, counts.cols, 0);
    Cell c[HELD][4] = {};
    const auto add_steps = [&](auto steps, const unsigned char* from) {
      const unsigned char* const rows_from = from + CORES * (lane % 4 * FOUR_LINES / 4);
      const unsigned char* const cols_from = from + !FOLD * FOUR_LINES + CORES * ((lane % 4 ^ FOLD) * FOUR_LINES / 4);
      Lines<steps> rows, cols;
#pragma unroll
      for (int u = 0; u < HELD; ++u) {
        if (u == HELD - 1 && count < HELD) break;
        const unsigned own_rows = opaque(held[u].rows);
        if (u == 0 || new_strips >> u & 1) rows.read(rows_from, own_rows);
        cols.read(cols_from, opaque(held[u].cols));
        add_to_tile(c[u], rows, cols);
      }
    };
    Column next = ahead[STAGES - 1];
    int buffer = 0;
#pragma unroll 1
    for (Long top = first; top < end; top += ENTRIES, buffer = buffer == STAGES - 1 ? 0 : buffer + 1) {
      if (!BULK) await_copies<STAGES - 2>();
      if (!BULK || (top > first && top + (STAGES - 1) * ENTRIES < end)) __syncthreads();
      stage(buffer ? buffer - 1 : STAGES - 1, top + (STAGES - 1) * ENTRIES, next);
      next = column_of(top + STAGES * ENTRIES);
#if BULK
      await_lines(barriers + 8 * buffer, phases >> buffer & 1);
      phases ^= 1 << buffer;
#endif
      const unsigned char* from = buffers + buffer * (LINES / 4 * FOUR_LINES);
      int left = least(end - top, Long(ENTRIES));
#pragma unroll 1
      for (; left > STEP_ENTRIES; left -= 2 * STEP_ENTRIES, from += 2 * STEP_BYTES) add_steps(Constant<2>(), from);
      if (left > 0) add_steps(Constant<1>(), from);
    }

    // A record has four cells, the numbers of their weights, and the slot that then gets the sum, if any.
    const int until = starts[pass + 1];
    int at = starts[pass];
    Record coming[AHEAD];
    __syncthreads();
    if (fault) slots[0] = NAN_IF(true);
#pragma unroll
    for (int n = 0; n < 2 * HELD; ++n) ((Pack<T, 2>*)buffers)[(warp * 2 * HELD + n) * 32 + lane] = {T(c[n / 2][n % 2 * 2]), T(c[n / 2][n % 2 * 2 + 1])};
#pragma unroll
    for (int r = 0; r < AHEAD; ++r) coming[r] = records[(at + r) * THREADS + threadIdx.x];
    int own_slots[OWN][2];
#pragma unroll
    for (int n = 0; n < 2 * OWN; ++n) own_slots[n / 2][n % 2] = bounds[pass * (P + 1) + least(int(threadIdx.x) + n / 2 * THREADS + n % 2, P)];
    __syncthreads();
    T sum = 0;
#pragma unroll 1
    for (; at < until; at += AHEAD) {
#pragma unroll
      for (int r = 0; r < AHEAD; ++r) {
        if (at + r >= until) break;
        const Record record = coming[r];
        if (at + r + AHEAD < until) coming[r] = records[(at + r + AHEAD) * THREADS + threadIdx.x];
#pragma unroll
        for (int n = 0; n < 4; ++n) {
          const T weight = WEIGHTS ? few_weights[record.at[2] >> 8 * n & 0xff] : weights[(Long(at + r) * THREADS + threadIdx.x) * 4 + n];
          sum += weight * cells[record.at[n / 2] >> n % 2 * 16 & 0xffff];
        }
        if (record.at[3]) slots[record.at[3]] = sum, sum = 0;
      }
    }
    __syncthreads();
#pragma unroll
    for (int n = 0; n < OWN; ++n) {
#pragma unroll 1
      for (int slot = own_slots[n][0]; slot < own_slots[n][1]; ++slot) totals[n] += slots[slot + 1];
    }
  }
#pragma unroll
  for (int n = 0; n < OWN; ++n)
    if (const int i = threadIdx.x + n * THREADS; i < P) Y(row, i) = totals[n] + slots[0];
}
