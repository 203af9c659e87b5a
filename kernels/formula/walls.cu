// A block's window on a strip along a wall, in which it takes STEPS steps one at a time.

// A place in a window, along one axis. It starts as the field's element `source`, or as zero unless that `exists`.
// For the first `steps` steps it gets the formula's value at the place `twin`: itself, or its image inside a wall.
struct Cell { Index source; bool exists; int twin, steps; };

// One axis of a tile and its window. It is the axis of the strip's WALL, or else leaves out SKIP results at each end.
template <Boundary B, int BEFORE, int AFTER, int TILE, bool WALL, int SKIP, int ORIGIN> struct Span {
  static constexpr int CELLS = TILE + STEPS * BEFORE + (WALL ? 1 : STEPS) * AFTER;
  Index n, first, end, start;  // the field's size, and in it the tile's ends and the window's start

  // It takes its own tile's number from `rest`.
  __device__ __forceinline__ Span(Index size, Index results, unsigned& rest) : n(size) {
    const unsigned tiles = WALL ? 1 + (n > TILE) : (results - 2 * SKIP + TILE - 1) / TILE;
    const Index tile = rest % tiles;
    rest /= tiles;
    first = WALL ? tile * most(n - TILE, Index(TILE)) : ORIGIN + SKIP + tile * TILE;
    end = least(first + TILE, ORIGIN + results - SKIP);
    start = WALL && !tile ? -BEFORE : first - STEPS * BEFORE;
  }

  // An image is no further from the tile than what it stands for, so the cells around a twin are up to date.
  __device__ __forceinline__ Cell cell(int place) const {
    const Index at = start + place, source = wrapped<B>(at, n);
    const bool exists = inside<B>(at, n), folds = B == REFLECT || B == MIRROR || B == NEAREST;
    const int below = first - at, above = at + 1 - end;
    const int lost = below > 0 ? steps_over<BEFORE>(below) : above > 0 ? steps_over<AFTER>(above) : 0;
    return {exists ? source : 0, exists, folds ? int(source - start) : place, exists ? most(STEPS - lost, 0) : 0};
  }

  __device__ __forceinline__ Index result(int place) const { return start + place - ORIGIN; }

  template <int REACH> static __device__ __forceinline__ int steps_over(int distance) {
    if constexpr (REACH == 0) return STEPS;
    else return (distance + REACH - 1) / REACH;
  }
};
