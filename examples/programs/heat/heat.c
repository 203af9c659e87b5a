// Jacobi steps of the heat equation on an n by n grid, in tiles of ROWS by COLUMNS: heat N STEPS
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#ifndef ROWS
#define ROWS 1
#define COLUMNS (1 << 30)
#endif

static long least(long a, long b) { return a < b ? a : b; }

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void step(long n, const float *restrict u, float *restrict v) {
#pragma omp parallel for collapse(2) schedule(runtime)
    for (long top = 1; top < n - 1; top += ROWS)
        for (long left = 1; left < n - 1; left += COLUMNS)
            for (long i = top; i < least(top + ROWS, n - 1); i++)
                for (long at = i * n + left; at < i * n + least(left + COLUMNS, n - 1); at++)
                    v[at] = 0.2f * (u[at] + u[at - 1] + u[at + 1] + u[at - n] + u[at + n]);
}

int main(int argc, char **argv) {
    if (argc != 3) return fprintf(stderr, "usage: heat N STEPS\n"), 2;
    long n = atol(argv[1]), steps = atol(argv[2]);
    float *u = malloc(n * n * sizeof *u), *v = malloc(n * n * sizeof *v);
    if (!u || !v) return fprintf(stderr, "out of memory\n"), 1;
    for (long at = 0; at < n * n; at++) u[at] = v[at] = at * 7919 % 1009 - 504;

    double began = now_ms();
    for (long done = 0; done < steps; done++) {
        step(n, u, v);
        float *old = u;
        u = v, v = old;
    }
    printf("took %.4f ms\n", now_ms() - began);

    // Smoothing shrinks the squares, so a cell that was skipped shows in its row's sum.
    for (long i = 0; i < n; i++) {
        double energy = 0;
        for (long at = i * n; at < (i + 1) * n; at++) energy += (double)u[at] * u[at];
        printf("energy %.9e\n", energy);
    }
    return 0;
}
