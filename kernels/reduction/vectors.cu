// Reductions of contiguous lines. LANES threads share a line, or every `splits`-th piece of it, and each has
// LOADS vectors of 16 bytes in flight. What lies before and after the vectors is read by elements.

constexpr int V = 16 / sizeof(X);

extern "C" __global__ void __launch_bounds__(THREADS)
reduce_vectors(Long n, Long lines OUTER(SIZE, _) VIEW(const X, x) RESULT, unsigned splits) {
  const unsigned groups = gridDim.x / splits, split = blockIdx.x / groups;
  const int lane = threadIdx.x % LANES;
  struct { unsigned rest; } tile{blockIdx.x % groups * (THREADS / LANES) + threadIdx.x / LANES};
  const bool exists = tile.rest < lines;
  OUTER(LOCATE, _)
  const X* const line = x_base + (tile.rest * x_row OUTER(OFFSET, x));
  const Long length = exists ? n : 0, head = least(Long((V - Staged<X>::past_boundary(line)) % V), length);
  const Long count = (length - head) / V;
  const Pack<unsigned, 4>* const vectors = (const Pack<unsigned, 4>*)(line + head);

  Whole total;
  const auto take_elements = [&](Long from, Long until) {
#pragma unroll 1
    for (Long at = from + lane; at < until && !split; at += LANES) total.take(widen(line[at]), at);
  };
  const auto take_vectors = [&](Long first, int loads) {
    Pack<unsigned, 4> held[LOADS];
#pragma unroll
    for (int i = 0; i < LOADS; ++i)
      if (i < loads) held[i] = vectors[first + i * LANES];
    Part part;
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      X elements[V];
      memcpy(elements, &held[i], 16);
#pragma unroll
      for (int j = 0; j < V; ++j)
        if (i < loads) part.take(widen(elements[j]), i * LANES * V + j);
    }
    total.take(part.value, head + first * V + part.index);
  };
  take_elements(0, head);
  Long first = Long(split) * LOADS * LANES + lane;
  for (; first + (LOADS - 1) * LANES < count; first += Long(splits) * LOADS * LANES) take_vectors(first, LOADS);
  if (first < count) take_vectors(first, (count - first + LANES - 1) / LANES);
  take_elements(head + count * V, length);
  if (LANES > 1) total.extend(joined_before(total, lane, LANES));
  if (exists && lane == LANES - 1) WRITE(total, tile.rest * out_row OUTER(OFFSET, out) + split * out_step);
}
