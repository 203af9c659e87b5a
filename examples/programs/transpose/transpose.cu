// Transposes an n by n matrix through shared memory, in tiles of TILE by TILE: transpose N
#include <cstdio>
#include <cstdlib>
#include <vector>

#include <cuda_runtime.h>

static void require(cudaError_t status) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "error: %s\n", cudaGetErrorString(status));
    std::exit(1);
}

__global__ void transpose(const unsigned *in, unsigned *out, long n) {
    __shared__ unsigned tile[TILE][TILE + PAD];
    long left = (long)blockIdx.x * TILE, top = (long)blockIdx.y * TILE, x = threadIdx.x;
    for (int y = threadIdx.y; y < TILE; y += ROWS)
        if (top + y < n && left + x < n) tile[y][x] = in[(top + y) * n + left + x];
    __syncthreads();
    for (int y = threadIdx.y; y < TILE; y += ROWS)
        if (left + y < n && top + x < n) out[(left + y) * n + top + x] = tile[x][y];
}

int main(int argc, char **argv) {
    if (argc != 2) return std::fprintf(stderr, "usage: transpose N\n"), 2;
    const long n = std::atol(argv[1]), repeats = 20;
    const size_t bytes = n * n * sizeof(unsigned);
    std::vector<unsigned> host(n * n);
    for (long at = 0; at < n * n; at++) host[at] = (unsigned)(at + 1);
    unsigned *in, *out;
    require(cudaMalloc(&in, bytes));
    require(cudaMalloc(&out, bytes));
    require(cudaMemcpy(in, host.data(), bytes, cudaMemcpyHostToDevice));
    require(cudaMemset(out, 0, bytes));

    const unsigned tiles = (unsigned)((n + TILE - 1) / TILE);
    const dim3 grid(tiles, tiles), block(TILE, ROWS);
    cudaEvent_t began, ended;
    require(cudaEventCreate(&began));
    require(cudaEventCreate(&ended));
    transpose<<<grid, block>>>(in, out, n);  // the first launch loads the code
    require(cudaEventRecord(began));
    for (long done = 0; done < repeats; done++) transpose<<<grid, block>>>(in, out, n);
    require(cudaGetLastError());
    require(cudaEventRecord(ended));
    require(cudaEventSynchronize(ended));
    float ms;
    require(cudaEventElapsedTime(&ms, began, ended));
    std::printf("took %.6f ms\n", ms / repeats);

    require(cudaMemcpy(host.data(), out, bytes, cudaMemcpyDeviceToHost));
    long wrong = 0;
    for (long at = 0; at < n * n; at++) wrong += host[at] != (unsigned)(at % n * n + at / n + 1);
    std::printf("%ld wrong\n", wrong);
    return 0;
}
