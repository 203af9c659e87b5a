// What the stencil kernels share. Axes are z, y and x, from the outermost in memory.
//
// T         the element type          Index     int, or Long where offsets need it
// TAPS      {z, y, x} of each non-zero weight: where it reads, relative to an output's position
// COUNT     how many there are        CENTRE    the same for the point itself
// PERIODIC  wrap round at the edges   DOTS      sum r.r, r.Lr and Lr.Lr instead of storing Lr
// UNIT      both x strides are 1      THREADS   in a block

typedef decltype(widen(T())) Real;
struct Tap { int z, y, x; };

// Weights come by value, or else lie in device memory as LIVE numbers, at the offsets PLACES.
#ifdef LIVE
__constant__ int PLACE[COUNT + 1] = {PLACES 0};
struct Weights {
  const LIVE* at;
  __device__ Real operator[](int t) const { return widen(at[PLACE[t]]); }
};
#else
struct Weights {
  Real at[COUNT ? COUNT : 1];
  __device__ Real operator[](int t) const { return at[t]; }
};
#endif
constexpr Tap MIDDLE = CENTRE;

#define FIELD_PARAMETERS                                                                              \
  const T *__restrict__ in, Index nz, Index ny, Index nx, Index in_z, Index in_y, Index in_x_,        \
      Out *__restrict__ out, Index mz, Index my, Index mx, Index out_z, Index out_y, Index out_x_,    \
      const __grid_constant__ Weights weights

#if DOTS
typedef Real Out;
#else
typedef T Out;
#endif

// Where position `at` of an axis of `n` lies, and whether it lies in the field.
__device__ __forceinline__ Index wrapped(Index at, Index n) {
  if (!PERIODIC || (at >= 0 && at < n)) return at;
  at %= n;
  return at < 0 ? at + n : at;
}
__device__ __forceinline__ bool inside(Index at, Index n) { return PERIODIC || (at >= 0 && at < n); }

struct Products {
  Real sums[3] = {};

  __device__ __forceinline__ void add(Real r, Real s) {
    sums[0] += r * r;
    sums[1] += r * s;
    sums[2] += s * s;
  }

  // Writes the block's sums into its column of a [3, blocks] array.
  __device__ __forceinline__ void publish(Out* partial) {
    __shared__ Real by_warp[3][THREADS / 32];
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const Real sum = lane_sum(sums[i]);
      if (threadIdx.x % 32 == 0) by_warp[i][threadIdx.x / 32] = sum;
    }
    __syncthreads();
    if (threadIdx.x < 3) {
      Real sum = 0;
      for (int warp = 0; warp < THREADS / 32; ++warp) sum += by_warp[threadIdx.x][warp];
      narrow(partial[Long(threadIdx.x) * gridDim.x + blockIdx.x], sum);
    }
  }
};
