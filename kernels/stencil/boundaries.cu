// What lies outside a field. On a VALID axis nothing that is stored depends on it.

enum Boundary { ZERO, PERIODIC, VALID, REFLECT, MIRROR, NEAREST };

// Where position `at` of an axis of `n` lies, and whether it lies in the field.
template <Boundary B> __device__ __forceinline__ Index wrapped(Index at, Index n) {
  if (B == NEAREST) return most(least(at, n - 1), Index(0));
  if (B == ZERO || B == VALID || (at >= 0 && at < n)) return at;
  const Index period = B == PERIODIC ? n : B == REFLECT ? 2 * n : most(2 * n - 2, Index(1));
  at %= period;
  at = at < 0 ? at + period : at;
  return B == PERIODIC || at < n ? at : period - (B == REFLECT) - at;
}
template <Boundary B> __device__ __forceinline__ bool inside(Index at, Index n) {
  return (B != ZERO && B != VALID) || (at >= 0 && at < n);
}
