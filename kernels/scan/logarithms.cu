// A float32 logsumexp over the positions of one thread, in a third of the instructions that joining each takes.

constexpr bool ADDS_POWERS = OP == op_logsumexp && sizeof(Real) == 4 && !SEGMENTS;

__device__ __forceinline__ float quick_exp(float x) {
  x *= 1.44269504f;
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

__device__ __forceinline__ float quick_log2(float x) {
#ifdef __CUDA_ARCH__
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return log2f(x);
#endif
}

// A total that takes one logarithm for all. Terms of 1 are kept apart, so that tiny ones still count.
// Infinities and NaN come out of the sum.
struct Powers {
  float top = -infinity(), base = 0, ones = -1, others = 0;

  template <int N, class Term> __device__ __forceinline__ void add(const Term& term) {
    const float earlier = top;
#pragma unroll
    for (int i = 0; i < N; ++i) top = fmaxf(top, term(i));
    base = top - top == 0 ? top : 0;
    if (top > earlier) others = (ones + 1 + others) * quick_exp(earlier - base), ones = -1;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const float power = quick_exp(term(i) - base);
      if (term(i) == base) ones += 1;
      else others += power;
    }
  }

  __device__ __forceinline__ float total() const { return base + log1pf(ones + others); }
};

// The results from `before` on, with an absolute error under 2e-5. That is small beside the rounding of a half,
// unless the result is near 0.
struct RunningPowers {
  float before, sum = 1;

  static constexpr bool SUITS_RESULTS = ADDS_POWERS && sizeof(Out) == 2;

  // Not where either is NaN, or the sum could overflow.
  __device__ static __forceinline__ bool suits(float before, float total) {
    return total - before < 16 && (before > 0.25f || fmaxf(before, total) < -1);
  }

  __device__ __forceinline__ float after(float term) {
    sum += quick_exp(term - before);
    return before + 0.693147181f * quick_log2(sum);
  }
};
