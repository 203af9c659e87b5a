// Reductions of tiles in shared memory. `depths` threads share a line, and take its positions in turn. A
// block has either whole lines, in any number, or every `splits`-th piece of one line for each set of threads.

extern "C" __global__ void __launch_bounds__(THREADS)
reduce_staged(TILING STAGED(const X, x) RESULT, int depths, unsigned splits) {
  const unsigned groups = gridDim.x / splits, split = blockIdx.x / groups;
  TILE_OF(blockIdx.x % groups)
  const int own = threadIdx.x / depths, depth = threadIdx.x % depths, together = THREADS / depths;
  const Divisor by_cols(tile.cols);
  const Long apart = Long(splits) * tile_positions;
  Whole total;
  for (Long first = Long(split) * tile_positions; first < n; first += apart) {
    const int positions = least(n - first, Long(tile_positions));
    const Staged<X> x = STAGE(x, first, positions);
    x.start_loading();
    await_copies<0>();
    __syncthreads();
    for (int line = own; line - own < tile.lines; line += together) {
      const bool exists = own < together && line < tile.lines;
      const int row = by_cols.into(line), col = line - row * tile.cols;
      Line<X> from = x.line(row, depth, col, depths);
      Part part;
      int i = exists ? depth : positions;
      for (; i + 7 * depths < positions; i += 8 * depths, from.start += 8 * from.step) {
#pragma unroll
        for (int j = 0; j < 8; ++j) part.take(widen(from[j]), i + j * depths);
      }
#pragma unroll 1
      for (; i < positions; i += depths, from.start += from.step) part.take(widen(from[0]), i);
      total.take(part.value, first + part.index);
      if (first + apart < n) break;
      if (depths > 1) total.extend(joined_before(total, depth, depths));
      if (exists && depth == depths - 1) WRITE(total, CORNER(out) + row * out_row + col * out_across + split * out_step);
      total = Whole();
    }
    __syncthreads();
  }
}
