"""What the CPU variants share: threads, dense arrays and SIMD operators for Numba."""
