// What the built-in CUDA C++ kernels share. Instructions newer than sm_70 have a portable stand-in.

typedef long long Long;
constexpr unsigned ALL_LANES = 0xffffffffu;

extern __shared__ __align__(16) unsigned char dynamic_shared[];

// Element types go by torch's names. Halves are only stored; `widen` gives the type to compute in.
typedef float float32;
typedef double float64;
struct float16 { unsigned short bits; };
struct bfloat16 { unsigned short bits; };

__device__ inline float widen(float x) { return x; }
__device__ inline double widen(double x) { return x; }
__device__ inline float widen(bfloat16 x) { return __uint_as_float(unsigned(x.bits) << 16); }
__device__ inline void narrow(float& to, float x) { to = x; }
__device__ inline void narrow(double& to, double x) { to = x; }

__device__ inline void narrow(bfloat16& to, float x) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(to.bits) : "f"(x));
#else
  const unsigned bits = __float_as_uint(x);
  to.bits = x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
#endif
}

#ifdef __CUDA_ARCH__
__device__ inline float widen(float16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
__device__ inline void narrow(float16& to, float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(x)); }
#else
inline float widen(float16 x) { return __builtin_bit_cast(_Float16, x); }
inline void narrow(float16& to, float x) { to = __builtin_bit_cast(float16, _Float16(x)); }
#endif

// N elements that move as one vector.
template <class V, int N> struct alignas(N * sizeof(V)) Pack { V at[N]; };

// unroll<N>(f) calls f(0) to f(N - 1) with arguments that can be used in constant expressions.
template <int N> struct Constant {
  __device__ constexpr operator int() const { return N; }
};
template <int N, int FIRST = 0, class F> __device__ __forceinline__ void unroll(const F& f) {
  if constexpr (N == 1) {
    f(Constant<FIRST>());
  } else if constexpr (N > 1) {
    unroll<N / 2, FIRST>(f);
    unroll<N - N / 2, FIRST + N / 2>(f);
  }
}

template <class V> __device__ constexpr V least(V a, V b) { return a < b ? a : b; }
template <class V> __device__ constexpr V most(V a, V b) { return a < b ? b : a; }
__device__ constexpr int floor_div(int a, int b) { return a >= 0 ? a / b : -((b - 1 - a) / b); }

// Starts to copy *from, or zeros if not `real`, into shared memory. `commit_copies` closes a group of
// copies, and `await_copies<N>` waits until at most N of this thread's groups are unfinished.
template <class V> __device__ __forceinline__ void start_copy(V* to, const V* from, bool real) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(V) >= 4) {
    const unsigned place = __cvta_generic_to_shared(to), bytes = real ? sizeof(V) : 0;
    if constexpr (sizeof(V) == 16)
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place), "l"(from), "r"(bytes) : "memory");
    else
      asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(place), "l"(from), "r"(bytes),
                   "n"(sizeof(V)) : "memory");
  } else
#endif
    *to = real ? *from : V{};
}

__device__ __forceinline__ void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

template <int N> __device__ __forceinline__ void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(N) : "memory");
#endif
}

// The sum over each run of WIDTH lanes, in all of them.
template <int WIDTH = 32, class V> __device__ __forceinline__ V lane_sum(V x) {
#pragma unroll
  for (int apart = WIDTH / 2; apart; apart /= 2) x += __shfl_xor_sync(ALL_LANES, x, apart);
  return x;
}
