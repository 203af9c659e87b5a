// What the CUDA C++ reductions carry, and how they write it. A few elements are first totalled as Term,
// which for small integers is narrower than Real.

template <class V, class I> struct Total {
  V value = V(IDENTITY);
#if INDEXED
  I index = 0;  // right if every element is the identity

  // NaN wins, and the first index wins a tie.
  __device__ static __forceinline__ bool beats(V x, V best) { return best == best && !(OP == op_max ? x <= best : x >= best); }
  __device__ __forceinline__ void take(V later, I at) {
    if (beats(later, value)) value = later, index = at;
  }
  __device__ __forceinline__ void extend(const Total& other) {
    if (beats(other.value, value) || (!beats(value, other.value) && other.index < index)) *this = other;
  }
#else
  static constexpr I index = 0;
  __device__ __forceinline__ void take(V later, I) { value = join(value, later); }
  __device__ __forceinline__ void extend(const Total& other) { value = join(value, other.value); }
#endif
};
typedef Total<Term, int> Part;
typedef Total<Real, Index> Whole;

// With SPLIT the result is a partial one, whose axis counts the splits.
#if SPLIT && INDEXED
#define RESULT VIEW(Out, out), Index* __restrict__ indices
#define WRITE(total, at) out_base[at] = total.value, indices[at] = total.index
#elif INDEXED
#define RESULT VIEW(Out, out)
#define WRITE(total, at) out_base[at] = total.index
#else
#define RESULT VIEW(Out, out)
#define WRITE(total, at) narrow(out_base[at], MEAN && !SPLIT ? total.value / Real(n) : total.value)
#endif
