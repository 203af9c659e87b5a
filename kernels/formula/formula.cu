// What generated stencils are made of. T is the element type, and Index is int, or Long where offsets need it.

typedef decltype(widen(T())) Real;

__device__ __forceinline__ Real stored(Real x) {
  T narrowed;
  narrow(narrowed, x);
  return widen(narrowed);
}

// NaN propagates, and -0 is less than +0.
template <bool MOST, class V> __device__ __forceinline__ V extreme(V a, V b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(V) == 4) {
    if constexpr (MOST) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    else asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return a != a || (a == b ? (copysign(1.0, double(a)) > 0) == MOST : MOST ? a > b : a < b) ? a : b;
}

enum Total { SUM, MIN, MAX, NEXT_SUM = SUM };
template <class V> __device__ __forceinline__ V combined(Total kind, V a, V b) {
  return kind == SUM ? a + b : kind == MIN ? extreme<false>(a, b) : extreme<true>(a, b);
}
__device__ __forceinline__ Real neutral(Total kind) {
  return kind == SUM ? 0 : __uint_as_float(kind == MIN ? 0x7f800000 : 0xff800000);
}

// Of a whole block, in its first thread. `by_warp` is shared memory that nothing else is using.
template <class V> __device__ __forceinline__ V block_total(Total kind, V x, V* by_warp) {
#pragma unroll
  for (int apart = 16; apart; apart /= 2) x = combined(kind, x, __shfl_xor_sync(ALL_LANES, x, apart));
  if (threadIdx.x % 32 == 0) by_warp[threadIdx.x / 32] = x;
  __syncthreads();
  if (threadIdx.x == 0)
    for (int warp = 1; warp < THREADS / 32; ++warp) x = combined(kind, x, by_warp[warp]);
  return x;
}

// The nearest place at which N elements lie in the field, for reads that no stored result depends on.
template <int N> __device__ __forceinline__ Index within(Index at, Index n) { return most(least(at, n - N), Index(0)); }

template <int N> __device__ __forceinline__ Pack<T, N> fetch(const T* __restrict__ from, bool exists = true) {
  Pack<T, N> part = {};
  if (exists) part = *(const Pack<T, N>*)from;
  return part;
}

// Under a branch, the compiler would move the loads in too, and each would wait for the one before.
template <int N> __device__ __forceinline__ void store(T* to, bool wanted, Pack<T, N> part) {
  constexpr int BYTES = N * sizeof(T);
  union { Pack<T, N> part; unsigned words[4]; unsigned short half; } all = {part};
#ifdef __CUDA_ARCH__
#define STORE(text, ...) asm volatile("{.reg .pred p; setp.ne.b32 p, %1, 0; @p st.global" text ";}" ::"l"(__cvta_generic_to_global(to)), "r"(int(wanted)), __VA_ARGS__)
  if constexpr (BYTES == 16) STORE(".v4.b32 [%0], {%2, %3, %4, %5}", "r"(all.words[0]), "r"(all.words[1]), "r"(all.words[2]), "r"(all.words[3]));
  else if constexpr (BYTES == 8) STORE(".v2.b32 [%0], {%2, %3}", "r"(all.words[0]), "r"(all.words[1]));
  else if constexpr (BYTES == 4) STORE(".b32 [%0], %2", "r"(all.words[0]));
  else STORE(".b16 [%0], %2", "h"(all.half));
#else
  if (wanted) *(Pack<T, N>*)to = all.part;
#endif
}

template <class... V> __device__ __forceinline__ Pack<T, sizeof...(V)> packed(V... values) {
  const Real given[] = {values...};
  Pack<T, sizeof...(V)> part;
#pragma unroll
  for (int e = 0; e < sizeof...(V); ++e) narrow(part.at[e], given[e]);
  return part;
}

// Each of LANES lanes has adjacent parts of a row, from `to` on, where `room` elements are left. They trade
// them through shared memory, so that each store of N elements is next to the next lane's, and fills sectors.
template <int LANES, int N, int M, class... P>
__device__ __forceinline__ void store_traded(T* to, bool wanted, Index room, int bytes, Pack<T, M> first, P... rest) {
  constexpr int WIDTH = M * (1 + sizeof...(P));
  const Pack<T, M> parts[] = {first, rest...};
  const int lane = threadIdx.x % LANES;
  T* const own = (T*)(dynamic_shared + bytes) + threadIdx.x * WIDTH;
  __syncwarp();
#pragma unroll
  for (int i = 0; i < WIDTH / M; ++i) ((Pack<T, M>*)own)[i] = parts[i];
  __syncwarp();
#pragma unroll
  for (int i = 0; i < WIDTH / N; ++i) {
    const int at = i * LANES * N - lane * (WIDTH - N);
    store(to + at, wanted && at < room, *(const Pack<T, N>*)(own + at));
  }
}

// Of a half.
__device__ __forceinline__ unsigned bits_at(const T* from, Index at) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Index) == 4)  // or the compiler would keep 64-bit offsets in registers
    asm volatile("mad.wide.s32 %0, %1, 2, %0;" : "+l"(from) : "r"(int(at)));
  else from += at;
  unsigned bits;
  asm volatile("ld.global.nc.u16 %0, [%1];" : "=r"(bits) : "l"(from));
  return bits;
#else
  return *(const unsigned short*)(from + at);
#endif
}

// DEPTH planes of a field's tile in shared memory, each of ROWS rows of PITCH elements, copied MOVE at a time.
template <int DEPTH, int ROWS, int PITCH, int MOVE, Boundary Y, Boundary X> struct Ring {
  static constexpr int ACROSS = PITCH / MOVE, PARTS = ROWS * ACROSS, COPIES = (PARTS + THREADS - 1) / THREADS;
  T* planes;
  Index source[COPIES];  // in a plane
  unsigned present = 0;  // a bit for each source that lies in the field
  int head = 0;
  // A copy moves 4 bytes or more. Single halves wait in registers, from `request` until `land`.
  static constexpr bool WAITS = MOVE * sizeof(T) < 4;
  unsigned waiting[WAITS ? COPIES : 1] = {}, arriving = 0;

  __device__ __forceinline__ Ring(int bytes, Index top, Index left, Index ny, Index nx, Index step_y, Index step_x)
      : planes((T*)(dynamic_shared + bytes)) {
#pragma unroll
    for (int c = 0; c < COPIES; ++c) {
      const int slot = c * THREADS + threadIdx.x;
      const Index row = wrapped<Y>(top + slot / ACROSS, ny), col = wrapped<X>(left + slot % ACROSS * MOVE, nx);
      const bool exists = inside<Y>(row, ny) && inside<X>(col, nx);
      source[c] = exists ? row * step_y + col * step_x : 0;
      present |= unsigned(exists) << c;
    }
  }

  // The plane that is this many steps ahead of the newest complete one, or behind it.
  __device__ __forceinline__ T* plane(int ahead) const {
    const int at = head + ahead;
    return planes + (ahead < 0 ? (at < 0 ? at + DEPTH : at) : at >= DEPTH ? at - DEPTH : at) * (ROWS * PITCH);
  }

  __device__ __forceinline__ void request(int ahead, const T* from, bool exists) {
    Pack<T, MOVE>* const to = (Pack<T, MOVE>*)plane(ahead) + threadIdx.x;
    const unsigned wanted = exists ? present : 0;
#ifdef __CUDA_ARCH__
    asm("" : "+l"(from));  // or each copy would work out the plane's address again
#endif
#pragma unroll
    for (int c = 0; c < COPIES; ++c) {
      if constexpr (WAITS) waiting[c] = bits_at(from, source[c]), arriving = wanted;
      else if (has_part(c)) start_copy(to + c * THREADS, (const Pack<T, MOVE>*)(from + source[c]), wanted >> c & 1);
    }
  }

  __device__ __forceinline__ void land(int ahead) {
    if constexpr (WAITS) {
      unsigned short* const to = (unsigned short*)plane(ahead) + threadIdx.x;
#pragma unroll
      for (int c = 0; c < COPIES; ++c)
        if (has_part(c)) to[c * THREADS] = arriving >> c & 1 ? waiting[c] : 0;
    }
  }

  __device__ static __forceinline__ bool has_part(int c) { return c + 1 < COPIES || c * THREADS + threadIdx.x < PARTS; }

  __device__ __forceinline__ void advance() { head = head + 1 < DEPTH ? head + 1 : 0; }
};
