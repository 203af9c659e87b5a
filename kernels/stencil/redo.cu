// Compares the weights with the pattern of zeros that a stencil was compiled for. If they have left it, this
// computes the result again, slowly, and tells the host. Otherwise it ends at once.
// With DOTS each block leaves three partial sums, which a second launch with FINISH adds up.

struct Pattern { double words[WORDS]; };  // 32 positions in each

extern "C" __global__ void __launch_bounds__(THREADS) redo_stencil(
    const T* x, Long x0, Long x1, Long x2, const W* weights, Long w0, Long w1, Long w2, T* out, Long o0, Long o1,
    Long o2, Long n0, Long n1, Long n2, int f0, int f1, int f2, double* partials, int blocks, int* changed,
    const Pattern pattern) {
  const auto weight = [&](int at) { return widen(weights[at / (f1 * f2) * w0 + at / f2 % f1 * w1 + at % f2 * w2]); };
  double* const sums = (double*)dynamic_shared;
  int* const differs = (int*)(sums + 3 * THREADS);
  if (threadIdx.x == 0) *differs = 0;
  __syncthreads();
  for (int at = threadIdx.x; at < f0 * f1 * f2; at += THREADS)
    if ((weight(at) != 0) != (unsigned(pattern.words[at / 32]) >> at % 32 & 1)) *differs = 1;
  __syncthreads();
  if (!*differs) return;
  *changed = 1;

  typedef decltype(widen(T())) Wide;
  if (FINISH) {
    double sum = 0;
    for (int block = 0; block < blocks && threadIdx.x < 3; ++block) sum += partials[3 * block + threadIdx.x];
    if (threadIdx.x < 3) narrow(out[threadIdx.x * o2], Wide(sum));
    return;
  }
  const Long h0 = VALID * (f0 / 2), h1 = VALID * (f1 / 2), h2 = VALID * (f2 / 2);
  const Long m0 = n0 - 2 * h0, m1 = n1 - 2 * h1, m2 = n2 - 2 * h2;
  const auto wrapped = [](Long at, Long n) { return PERIODIC ? (at % n + n) % n : at; };
  double products[3] = {};
  for (Long point = Long(blockIdx.x) * THREADS + threadIdx.x; point < m0 * m1 * m2; point += Long(blocks) * THREADS) {
    const Long i = point / (m1 * m2), j = point / m2 % m1, k = point % m2;
    double total = 0;
    for (int at = 0; at < f0 * f1 * f2; ++at) {
      if (weight(at) == 0) continue;
      const Long a = wrapped(i + h0 + at / (f1 * f2) - f0 / 2, n0), b = wrapped(j + h1 + at / f2 % f1 - f1 / 2, n1);
      const Long c = wrapped(k + h2 + at % f2 - f2 / 2, n2);
      const bool inside = a >= 0 && a < n0 && b >= 0 && b < n1 && c >= 0 && c < n2;
      total += double(weight(at)) * (inside ? widen(x[a * x0 + b * x1 + c * x2]) : 0);
    }
    if (!DOTS) narrow(out[i * o0 + j * o1 + k * o2], Wide(total));
    const double own = widen(x[(i + h0) * x0 + (j + h1) * x1 + (k + h2) * x2]);
    products[0] += own * own, products[1] += own * total, products[2] += total * total;
  }
  if (!DOTS) return;
  for (int part = 0; part < 3; ++part) sums[part * THREADS + threadIdx.x] = products[part];
  __syncthreads();
  double sum = 0;
  for (int thread = 0; thread < THREADS && threadIdx.x < 3; ++thread) sum += sums[threadIdx.x * THREADS + thread];
  if (threadIdx.x < 3) partials[3 * blockIdx.x + threadIdx.x] = sum;
}
