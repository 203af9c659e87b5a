#include <grids/box.h>

#include "real.h"

namespace heat {
__global__ void step(real* next, const real* u, Box box) {
  const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
  const int z = blockIdx.z * blockDim.z + threadIdx.z;
  if (x >= box.nx || y >= box.ny || z >= box.nz) return;
  const real around = u[box.at((x + 1) % box.nx, y, z)] + u[box.at((x + box.nx - 1) % box.nx, y, z)] +
                      u[box.at(x, (y + 1) % box.ny, z)] + u[box.at(x, (y + box.ny - 1) % box.ny, z)] +
                      u[box.at(x, y, (z + 1) % box.nz)] + u[box.at(x, y, (z + box.nz - 1) % box.nz)];
  next[box.at(x, y, z)] = u[box.at(x, y, z)] + box.rate * (around - 6 * u[box.at(x, y, z)]);
}
}  // namespace heat
