"""What the CPU variants share: threads, layouts and SIMD operators for Numba."""
