#pragma once
#include <cstddef>

#include "../real.h"

struct Box {
  int nx, ny, nz;
  real rate;
  __device__ std::size_t at(int x, int y, int z) const { return (std::size_t(z) * ny + y) * nx + x; }
};
