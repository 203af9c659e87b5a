// A load for every weight, in a loop over a table: for patterns too large to hold in registers.
// A thread takes EACH outputs, THREADS apart in row-major order.

__constant__ Tap TABLE[COUNT + 1] = {TAPS MIDDLE};

extern "C" __global__ void __launch_bounds__(THREADS) stencil_loads(FIELD_PARAMETERS) {
  const Index in_x = UNIT ? 1 : in_x_, out_x = UNIT ? 1 : out_x_, total = mz * my * mx;
  const Index first = Index(blockIdx.x) * (THREADS * EACH) + threadIdx.x;
  Index z[EACH], y[EACH], x[EACH];
  Real sum[EACH] = {};
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    const Index at = least(first + i * THREADS, total - 1);
    z[i] = at / mx / my, y[i] = at / mx % my, x[i] = at % mx;
  }
  const auto read = [&](int i, Tap tap) {
    const Index p = wrapped(z[i] + tap.z, nz), q = wrapped(y[i] + tap.y, ny), r = wrapped(x[i] + tap.x, nx);
    return inside(p, nz) && inside(q, ny) && inside(r, nx) ? widen(in[p * in_z + q * in_y + r * in_x]) : Real(0);
  };
#pragma unroll 4
  for (int t = 0; t < COUNT; ++t) {
#pragma unroll
    for (int i = 0; i < EACH; ++i) sum[i] += weights[t] * read(i, TABLE[t]);
  }
  Products products;
#pragma unroll
  for (int i = 0; i < EACH; ++i) {
    if (first + i * THREADS >= total) continue;
    if (DOTS) products.add(read(i, MIDDLE), sum[i]);
    else narrow(out[z[i] * out_z + y[i] * out_y + x[i] * out_x], sum[i]);
  }
  if (DOTS) products.publish(out);
}
