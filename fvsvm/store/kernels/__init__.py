"""Kernels that encode, decode and copy stored vectors: Numba for a CPU, and Triton for a GPU."""
