// Block i combines row i of the [COUNT, blocks] partial totals, whose kinds are KINDS, and of the
// [COUNT, strip_blocks] ones from along the walls.

struct Targets { T* at[COUNT]; };
__constant__ Total KIND[COUNT] = {KINDS};
__constant__ int PLACE[COUNT] = {PLACES};

extern "C" __global__ void __launch_bounds__(THREADS) formula_totals(const Real* partial, Long blocks, const Real* strips, Long strip_blocks, const __grid_constant__ Targets targets) {
  __shared__ double by_warp[THREADS / 32];
  const Total kind = KIND[blockIdx.x];
  double total = neutral(kind);
#pragma unroll 8
  for (Long i = threadIdx.x; i < blocks; i += THREADS) total = combined(kind, total, double(partial[blockIdx.x * blocks + i]));
  for (Long i = threadIdx.x; i < strip_blocks; i += THREADS) total = combined(kind, total, double(strips[blockIdx.x * strip_blocks + i]));
  total = block_total(kind, total, by_warp);
  if (threadIdx.x == 0) narrow(targets.at[blockIdx.x][PLACE[blockIdx.x]], Real(total));
}
