#include <math.h>
#include <stdio.h>

#ifndef VERTICES
#define VERTICES 600
#endif

__constant__ float2 d_vertices[VERTICES];

// A point is inside if a ray to its right crosses an odd number of edges.
__global__ void pnpoly(int* inside, const float2* points, int n) {
  const int i = blockIdx.x * block_size_x + threadIdx.x;
  if (i >= n) return;
  const float2 p = points[i];
  int odd = 0;
  for (int j = 0, k = VERTICES - 1; j < VERTICES; k = j++) {
    const float2 a = d_vertices[j], b = d_vertices[k];
    const float side = (b.x - a.x) * (p.y - a.y) - (p.x - a.x) * (b.y - a.y);
    odd ^= (a.y > p.y) != (b.y > p.y) && (side > 0) == (b.y > a.y);
  }
  inside[i] = odd;
}
