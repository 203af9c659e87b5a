// The associative operators, as in operators.py. OP names one, and IDENTITY is its identity.

typedef unsigned char uint8;
typedef signed char int8;
typedef short int16;
typedef int int32;
typedef Long int64;

template <class T> __device__ __forceinline__ T widen(T x) { return x; }
template <class T, class V> __device__ __forceinline__ void narrow(T& to, V x) { to = T(x); }

enum { op_sum, op_prod, op_min, op_max, op_and, op_or, op_xor, op_logsumexp, op_recurrence };

__device__ __forceinline__ float infinity() { return __uint_as_float(0x7f800000); }
template <class V> constexpr bool IS_FLOAT = V(0.5) != 0;

// NaN wins, and -0 is less than +0.
template <class V> __device__ __forceinline__ V extreme(V a, V b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (IS_FLOAT<V> && sizeof(V) == 4) {
    if (OP == op_min) asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    if (OP == op_max) asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  if (IS_FLOAT<V> && a == 0 && b == 0) return OP == op_min ? -(-a - b) : a + b;
  return a != a || (OP == op_min ? a < b : a > b) ? a : b;
}

// Two equal infinities would have the gap NaN.
__device__ __forceinline__ double log_add_exp(double a, double b) {
  return most(a, b) + log1p(exp(a == b ? 0 : -fabs(a - b)));
}

__device__ __forceinline__ float log_add_exp(float a, float b) {
  float t = (a == b ? 0 : fabsf(a - b)) * -1.44269504f;
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(t));
#else
  t = exp2f(t);
#endif
  // log(1 + t) / t on [0, 1], to a relative 3.3e-8.
  const float high = 0.191536423f + t * (-0.13753773f + t * (0.0792041629f + t * (-0.0300655469f + t * 0.00536475897f)));
  return fmaxf(a, b) + t * (1 + t * (-0.49999648f + t * (0.333213223f + t * (-0.248571607f + t * high))));
}

template <class V> __device__ __forceinline__ V join(V earlier, V later) {
  if constexpr (OP == op_min || OP == op_max) return extreme(earlier, later);
  else if constexpr (IS_FLOAT<V> && OP == op_logsumexp) return log_add_exp(earlier, later);
  else if constexpr (!IS_FLOAT<V> && OP == op_and) return earlier & later;
  else if constexpr (!IS_FLOAT<V> && OP == op_or) return earlier | later;
  else if constexpr (!IS_FLOAT<V> && OP == op_xor) return earlier ^ later;
  else return OP == op_prod ? earlier * later : earlier + later;
}

template <class S> __device__ __forceinline__ S from_lane_below(S state, int by) {
  unsigned words[sizeof(S) / 4];
  memcpy(words, &state, sizeof state);
#pragma unroll
  for (unsigned& word : words) word = __shfl_up_sync(ALL_LANES, word, by);
  memcpy(&state, words, sizeof state);
  return state;
}

// Each `depths` neighbouring threads share a line. This joins the states of those before the caller, which is
// number `depth` of them. The whole block calls it. S() is the identity.
template <class S> __device__ __forceinline__ S joined_before(S state, int depth, int depths) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, below = least(depth, lane);
#pragma unroll
  for (int by = 1; by < 32; by *= 2) {
    if (by >= depths) break;
    S earlier = from_lane_below(state, by);
    earlier.extend(state);
    if (below >= by) state = earlier;
  }
  S before = from_lane_below(state, 1);
  if (!below) before = S();
  if (depths > 32 || depths & (depths - 1)) {
    __shared__ __align__(16) unsigned char ends[THREADS / 32 * sizeof(S)];
    __syncthreads();
    if (lane == 31) ((S*)ends)[warp] = state;
    __syncthreads();
    for (int other = warp - 1; other >= int(threadIdx.x - depth) / 32; --other) {
      S earlier = ((S*)ends)[other];
      earlier.extend(before);
      before = earlier;
    }
  }
  return before;
}
