// Straight-line code for one small tensor. LANES threads share a matrix row, and each takes whole entries,
// BATCH at a time, as vectors of VEC elements. TERMS adds one entry's terms to `sums`, from `a` and `u`.
//
// Those loads are far apart. With STAGED, a warp copies its next entries to shared memory meanwhile, with its
// lanes along them. With SHARED_SUMS, the sums are in shared memory instead, and TERMS reads x a part at a
// time, so that a larger tensor fits the registers.

typedef Pack<T, VEC> Vector;
constexpr int VECTORS = P / VEC, PITCH = VECTORS | 1, SLOTS = 32 * BATCH;
struct alignas(16) Entry { const T* sides[2]; };

// `start_copy` through the L1 cache, since neighbouring rows share columns.
__device__ __forceinline__ void start_cached_copy(Vector* to, const Vector* from, bool real) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(unsigned(__cvta_generic_to_shared(to))), "l"(from),
               "r"(real ? unsigned(sizeof(Vector)) : 0), "n"(sizeof(Vector)) : "memory");
#else
  start_copy(to, from, real);
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS) galerkin_unrolled(MATRIX_PARAMETERS) {
  const Long row = (Long(blockIdx.x) * THREADS + threadIdx.x) / LANES;
  const int lane = threadIdx.x % LANES, slot = threadIdx.x % 32;
  const Long end = row < rows ? END(row) : 0;
  Long first = (row < rows ? FIRST(row) : 0) + lane;
#if SHARED_SUMS
  volatile T (*const sums)[33] = (T(*)[33])dynamic_shared + threadIdx.x / 32 * P;  // or they would stay in registers
#pragma unroll
  for (int i = 0; i < P; ++i) sums[i][slot] = 0;
#else
  T sums[P] = {};
#endif
  bool fault = row < rows && BAD_ROW(row);
  Long column[BATCH];
  const auto read_columns = [&](Long top) {
#pragma unroll
    for (int b = 0; b < BATCH; ++b) column[b] = COLUMN(top + b * LANES, end);
  };
  // Null stands for zeros.
  const auto entry_at = [&](Long top, int b) {
    fault |= top + b * LANES < end && !EXISTS(column[b]);
    return EXISTS(column[b]) ? Entry{{&VALUE(top + b * LANES, 0), &X(column[b], 0)}} : Entry{};
  };
  const Long steps[2] = {UNIT ? VEC : values_step, UNIT ? VEC : x_step};
  read_columns(first);

#if STAGED
  Entry* const listed = (Entry*)dynamic_shared + threadIdx.x / 32 * SLOTS;
  Vector* const staged = (Vector*)((Entry*)dynamic_shared + THREADS * BATCH) + threadIdx.x / 32 * (2 * SLOTS * PITCH);
  const auto stage = [&](Long top) {
#pragma unroll
    for (int b = 0; b < BATCH; ++b) listed[32 * b + slot] = entry_at(top, b);
    read_columns(top + LANES * BATCH);
    __syncwarp();
#pragma unroll 4
    for (unsigned at = slot; at < SLOTS * VECTORS; at += 32) {
      const unsigned e = at / VECTORS, i = at % VECTORS;
      const Entry entry = listed[e];
      const bool real = entry.sides[0];
      start_copy(staged + e * PITCH + i, (const Vector*)(entry.sides[0] + i * steps[0]), real);
      start_cached_copy(staged + (SLOTS + e) * PITCH + i, (const Vector*)(entry.sides[1] + i * steps[1]), real);
    }
    commit_copies();
  };
  bool more = __any_sync(ALL_LANES, first < end);
  if (more) stage(first);
#else
  bool more = first < end;
#endif
#if SHARED_SUMS
#pragma unroll 1
  for (; first < end; first += LANES) {
    const Entry entry = entry_at(first, 0);
    read_columns(first + LANES);
    if (!entry.sides[0]) continue;
    T a[P], u[P], product, sum;
    const auto read = [&](T (&to)[P], int side, int from, int until) {
#pragma unroll
      for (int i = from; i < until; i += VEC) {
        const Vector vector = *(const Vector*)(entry.sides[side] + i / VEC * steps[side]);
#pragma unroll
        for (int n = 0; n < VEC; ++n) to[i + n] = vector.at[n];
      }
    };
    read(a, 0, 0, P);
    TERMS
  }
#else
#pragma unroll 1
  while (more) {
    Vector loaded[BATCH][2][VECTORS] = {};
#if STAGED
    await_copies<0>();
    __syncwarp();
#pragma unroll
    for (int n = 0; n < 2 * BATCH * VECTORS; ++n) {
      const int b = n / (2 * VECTORS), side = n / VECTORS % 2, i = n % VECTORS;
      loaded[b][side][i] = staged[(side * SLOTS + 32 * b + slot) * PITCH + i];
    }
    more = __any_sync(ALL_LANES, (first += LANES * BATCH) < end);
    if (more) stage(first);
#else
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      const Entry entry = entry_at(first, b);
#pragma unroll
      for (int n = 0; n < 2 * VECTORS; ++n)
        if (EXISTS(column[b])) loaded[b][n % 2][n / 2] = *(const Vector*)(entry.sides[n % 2] + n / 2 * steps[n % 2]);
    }
    more = (first += LANES * BATCH) < end;
    read_columns(first);
#endif
#pragma unroll
    for (int b = 0; b < BATCH; ++b) {
      T a[P], u[P], product;
#pragma unroll
      for (int i = 0; i < P; ++i) a[i] = loaded[b][0][i / VEC].at[i % VEC], u[i] = loaded[b][1][i / VEC].at[i % VEC];
      TERMS
    }
  }
#endif
  const T mark = lane_sum<LANES>(NAN_IF(fault));
#if SHARED_SUMS
  __syncwarp();
  for (int owner = 0; owner < 32; owner += LANES) {
    const Long its = row - slot / LANES + owner / LANES;
    const T start = __shfl_sync(ALL_LANES, mark, owner);
    for (int i = slot; i < P && its < rows; i += 32) {
      T sum = start;
#pragma unroll
      for (int n = 0; n < LANES; ++n) sum += sums[i][owner + n];
      Y(its, i) = sum;
    }
  }
#else
  T mine[(P + LANES - 1) / LANES];
#pragma unroll
  for (int i = 0; i < P; ++i) {
    const T sum = lane_sum<LANES>(sums[i]);
    if (i % LANES == 0 || lane == i % LANES) mine[i / LANES] = sum;
  }
#pragma unroll
  for (int i = 0; i < P; i += LANES)
    if (row < rows && i + lane < P) Y(row, i + lane) = mine[i / LANES] + mark;
#endif
}
