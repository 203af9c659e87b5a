// G[j, k] = sum over a row's entries of A[e, j] x[c, k] on the tensor cores, and then C, with G on chip.
//
// A block takes a matrix row, ENTRIES at a time. Each warp follows a schedule of its own (schedule.py): it
// forms the 16 x 8 tiles of G that it needs in a buffer of TILES, and adds their terms to a private sum.
// x is staged in shared memory; A goes straight to registers, unless STAGE_A. With FOLD the tiles are of
// G + G^T, so half as many serve a symmetric tensor. All arithmetic is float64.

constexpr int WARPS = THREADS / 32, STEPS = ENTRIES / 4, SIDES = 1 + FOLD;
typedef Pack<unsigned, 4> Record;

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

__device__ __forceinline__ void stage(double* to, const double* from, bool real) { start_copy(to, from, real); }
__device__ __forceinline__ void stage(double* to, const float* from, bool real) { *to = real ? *from : 0; }

extern "C" __global__ void __launch_bounds__(THREADS, most(1, (FOLD ? 384 : 512) / THREADS))
galerkin_tiles(MATRIX_PARAMETERS, const int* __restrict__ starts, const Record* __restrict__ records,
               const double* __restrict__ weights) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  double* const buffer = (double*)dynamic_shared + warp * (TILES * 128);
  double* const all_sums = (double*)dynamic_shared + WARPS * TILES * 128;
  double* const sums = all_sums + warp * P;
  double* const staged = all_sums + WARPS * P;  // x and then A, each [ENTRIES][PITCH]
  const double* const mine = staged + lane % 4 * PITCH;
  const Long row = blockIdx.x, end = END(row);
  const int from = starts[warp] * 32 + lane, until = starts[warp + 1] * 32;
  for (int i = lane; i < P; i += 32) sums[i] = NAN_IF(BAD_ROW(row));
  __syncwarp();

  for (Long first = FIRST(row); first < end; first += ENTRIES) {
    const int count = least(end - first, Long(ENTRIES));
    Record next = records[from];
    const Long column = COLUMN(first + lane, end);
#ifdef __CUDA_ARCH__
    if (!STAGE_A && UNIT && values_row == P)
      for (int at = threadIdx.x * (128 / sizeof(T)); at < count * P; at += THREADS * (128 / sizeof(T)))
        asm volatile("prefetch.global.L2 [%0];" ::"l"(&VALUE(first, at)));
#endif
    // Lanes go along a vector, or along several short ones.
    constexpr int WIDTH = P > 16 ? 32 : P > 8 ? 16 : 8, AT_ONCE = 32 / WIDTH;
#pragma unroll 2
    for (int top = warp * AT_ONCE; top < ENTRIES; top += WARPS * AT_ONCE) {
      const int e = top + lane / WIDTH;
      const Long its = __shfl_sync(ALL_LANES, column, e);
      const bool real = EXISTS(its);
      // The addresses of more than 32 steps would not fit in registers.
#pragma unroll(32)
      for (int i = 0; i < P; i += WIDTH) {
        const int k = i + lane % WIDTH;
        if (i + WIDTH > P && k >= P) continue;
        if (STAGE_A) stage(staged + (ENTRIES + e) * PITCH + k, &VALUE(first + (e < count ? e : 0), k), e < count);
        stage(staged + e * PITCH + k, &X(real ? its : 0, k), real);
      }
    }
    commit_copies();
    if (first + lane < end && !EXISTS(column)) {
#pragma unroll 1
      for (int i = 0; i < P; ++i) sums[i] = NAN_IF(true);
    }
    await_copies<0>();
    __syncthreads();

    double a[SIDES * STEPS][2] = {};
    for (int at = from; at < until;) {
      // Two rows of G, then the tile count, the first tile's place, a new-strip flag and the number of
      // records of terms that follow, then a column for each tile.
      const Record head = next;
      next = records[at += 32];
      const int tiles = head.at[1] & 7, place = head.at[1] >> 3 & 15, quads = head.at[1] >> 8;
      if (head.at[1] & 128) {
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const int j = head.at[0] >> 16 * half & 0xffff;
#pragma unroll
          for (int s = 0; s < STEPS; ++s) {
            const int e = 4 * s + lane % 4;
            a[s][half] = STAGE_A ? mine[(ENTRIES + 4 * s) * PITCH + j] : e < count ? VALUE(first + e, j) : 0;
            if (FOLD) a[FOLD * STEPS + s][half] = mine[4 * s * PITCH + j];
          }
        }
      }
      const auto form = [&](auto size, int tile, unsigned ks) {
        double c[size][4] = {};
#pragma unroll
        for (int s = 0; s < SIDES * STEPS; ++s) {
#pragma unroll
          for (int u = 0; u < size; ++u) multiply_add(c[u], a[s], mine[4 * s * PITCH + (ks >> 16 * u & 0xffff)]);
        }
#pragma unroll
        for (int u = 0; u < 2 * size; ++u)
          ((Pack<double, 2>*)buffer)[((place + tile) * 2 + u) * 32 + lane] = {c[u / 2][u % 2 * 2], c[u / 2][u % 2 * 2 + 1]};
      };
      if (tiles >= 2) form(Constant<2>(), 0, head.at[2]);
      if (tiles == 4) form(Constant<2>(), 2, head.at[3]);
      if (tiles & 1) form(Constant<1>(), tiles - 1, tiles == 1 ? head.at[2] : head.at[3]);

      __syncwarp();
      double sum = 0;
#pragma unroll 1
      for (int quad = 0; quad < quads; ++quad) {
        // A term is a cell of the buffer, then i + 1 if it is this lane's last for i, then its weight's
        // number. A lane that has run out of terms adds up what it never stores.
        const Record terms = next;
        double weight[4], cell[4], old[4];
#pragma unroll
        for (int u = 0; u < 4; ++u) {
          const unsigned term = terms.at[u];
          weight[u] = weights[INDEXED ? term >> 21 : at * 4 + u];
          cell[u] = buffer[term & 1023];
          old[u] = term >> 10 & 2047 ? sums[(term >> 10 & 2047) - 1] : 0;
        }
        next = records[at += 32];
#pragma unroll
        for (int u = 0; u < 4; ++u) {
          sum += weight[u] * cell[u];
          if (const int i = terms.at[u] >> 10 & 2047) sums[i - 1] = old[u] + sum, sum = 0;
        }
      }
      __syncwarp();
    }
    __syncthreads();
  }
  __syncthreads();
  for (int i = threadIdx.x; i < P; i += THREADS) {
    double sum = 0;
#pragma unroll
    for (int w = 0; w < WARPS; ++w) sum += all_sums[w * P + i];
    Y(row, i) = sum;
  }
}
