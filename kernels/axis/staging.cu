// Tiles of rows x positions x columns that pass through shared memory, where threads reach any element at
// one cost. They move as strips of 16-byte vectors, whatever the tensor's sizes and alignment: a strip lies as
// far past a vector boundary in shared memory as it does in global memory. staging.py lays them out.

// For x * by under 2^31.
struct Divisor {
  unsigned factor;
  __device__ __forceinline__ Divisor(unsigned by) : factor(0x80000000u / by + 1) {}
  __device__ __forceinline__ int into(unsigned x) const { return (unsigned long long)x * factor >> 31; }
};

// OUTER(F, x) lists the axes beyond a tile's three, from the innermost.
#define SIZE(_, i) , unsigned size##i
#define STRIDE(x, i) , Long x##_##i
#define LOCATE(_, i) const Long at##i = tile.rest % size##i; tile.rest /= size##i;
#define OFFSET(x, i) + at##i * x##_##i

#define TILING Long n, Long all_rows, Long all_cols, int tile_rows, int tile_positions, int tile_cols, unsigned row_sets, unsigned col_sets OUTER(SIZE, _)
#define TILE_OF(group) Tile tile(group, all_rows, all_cols, tile_rows, tile_cols, row_sets, col_sets); OUTER(LOCATE, _)

// A block's lines.
struct Tile {
  Long first_row, first_col;
  int rows, cols, lines;
  unsigned rest;

  __device__ __forceinline__ Tile(unsigned group, Long all_rows, Long all_cols, int tile_rows, int tile_cols, unsigned row_sets, unsigned col_sets)
      : first_row(Long(group / col_sets % row_sets) * tile_rows), first_col(Long(group % col_sets) * tile_cols),
        rows(least(all_rows - first_row, Long(tile_rows))), cols(least(all_cols - first_col, Long(tile_cols))),
        lines(rows * cols), rest(group / col_sets / row_sets) {}
};

#define VIEW(T, x) , T* __restrict__ x##_base, Long x##_step, Long x##_across, Long x##_row OUTER(STRIDE, x)
#define CORNER(x) (tile.first_row * x##_row + tile.first_col * x##_across OUTER(OFFSET, x))
#define STAGED(T, x) VIEW(T, x), Long x##_span, int x##_strips, int x##_row_pitch, int x##_step_pitch, int x##_place
#define STAGE(x, first, positions) \
  {x##_base, CORNER(x) + (first) * x##_step, x##_span, x##_step, x##_across, x##_row, x##_strips, x##_row_pitch, x##_step_pitch, x##_place, tile, positions}

enum { ONE_STRIP, STRIP_PER_ROW, STRIP_PER_POSITION };

// A line in shared memory, from some position on.
template <class T> struct Line {
  unsigned char* start;
  int step;
  __device__ __forceinline__ T& operator[](int i) const { return *(T*)(start + i * step); }
};

// Some positions of a block's lines, in one tensor.
template <class T> struct Staged {
  static constexpr int V = 16 / sizeof(T);
  typedef Pack<unsigned, 4> Vector;
  T *base, *origin, *shared;
  Long span, stride, inner;
  int row_pitch, step_pitch, count, length, pitch;

  __device__ __forceinline__ Staged(const T* start, Long corner, Long span, Long step, Long across, Long row, int strips, int row_pitch, int step_pitch, int place, const Tile& tile, int positions)
      : base((T*)start), origin(base + corner), shared((T*)(dynamic_shared + place) + past_boundary(origin)), span(span),
        stride(strips == STRIP_PER_POSITION ? step : row), inner(across), row_pitch(row_pitch), step_pitch(step_pitch),
        count(strips == ONE_STRIP ? 1 : strips == STRIP_PER_ROW ? tile.rows : positions),
        length(strips == STRIP_PER_POSITION ? tile.cols : positions * (strips == ONE_STRIP ? tile.lines : tile.cols)),
        pitch(strips == STRIP_PER_POSITION ? step_pitch : row_pitch) {}

  // With a STEP_PITCH, its elements are at constant offsets.
  __device__ __forceinline__ Line<T> line(int row, int position, int col, int way = 1) const {
    const int apart = STEP_PITCH ? STEP_PITCH : step_pitch;
    unsigned offset = (unsigned char*)(shared + (row * row_pitch + position * apart + col)) - dynamic_shared;
#ifdef __CUDA_ARCH__
    asm("" : "+r"(offset));  // or it would be worked out again for each element
#endif
    return {dynamic_shared + int(offset), way * apart * int(sizeof(T))};
  }

  // The caller then awaits the copies and the block. A vector that reaches past a strip's end is copied whole,
  // unless it would leave the tensor.
  __device__ __forceinline__ void start_loading() const {
    if (inner != 1) return each_element([](T& there, T& here) { here = there; });
    const auto whole = [](T* there, T* here, int) { start_copy((Vector*)here, (const Vector*)there, true); };
    if (origin - base >= V && origin - base + (count - 1) * stride + length + V <= span) {
      each_vector(whole);
    } else {
      each_vector([&](T* there, T* here, int at) {
        if (there >= base && there + V <= base + span) return whole(there, here, at);
#pragma unroll 1
        for (int i = most(-at, 0); i < least(length - at, +V); ++i) here[i] = there[i];
      });
    }
    commit_copies();
  }

  __device__ __forceinline__ void store() const {
    if (inner != 1) return each_element([](T& there, T& here) { there = here; });
    each_vector([&](T* there, T* here, int at) {
      if (at >= 0 && at + V <= length) *(Vector*)there = *(Vector*)here;
    });
    if ((past_boundary(origin) | length | int(stride) * (count > 1)) % V == 0) return;
    for (int item = threadIdx.x; item < count * 2 * V; item += THREADS) {
      const int strip = item / (2 * V), i = item % (2 * V);
      T* const there = origin + strip * stride;
      const int head = least((V - past_boundary(there)) % V, length);
      const int at = i < V ? i : head + (length - head) / V * V + i - V;
      if (at < (i < V ? head : length)) there[at] = shared[strip * pitch + at];
    }
  }

  __device__ static __forceinline__ int past_boundary(const T* address) { return (unsigned long long)address % 16 / sizeof(T); }

  // With the place in its strip where each starts.
  template <class F> __device__ __forceinline__ void each_vector(const F& f) const {
    const int past = past_boundary(origin);
    if (count == 1) {
      for (int at = int(threadIdx.x) * V - past; at < length; at += THREADS * V) f(origin + at, shared + at, at);
      return;
    }
    const int vectors = (length + (stride % V ? V - 1 : past) + V - 1) / V;
    const Divisor by_vectors(vectors);
    for (int item = threadIdx.x; item < count * vectors; item += THREADS) {
      const int strip = by_vectors.into(item), at = (item - strip * vectors) * V - unsigned(past + strip * pitch) % V;
      if (at < length) f(origin + strip * stride + at, shared + (strip * pitch + at), at);
    }
  }

  template <class F> __device__ __forceinline__ void each_element(const F& f) const {
#pragma unroll 1
    for (int item = threadIdx.x; item < count * length; item += THREADS)
      f(origin[item / length * stride + item % length * inner], shared[item / length * pitch + item % length]);
  }
};
