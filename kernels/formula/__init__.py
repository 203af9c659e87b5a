"""Stencils with any formula: traced from Python, and compiled to CUDA C++ or to SIMD code."""
