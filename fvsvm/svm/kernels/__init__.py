"""Numba kernels for SGD on a CPU. Each has a torch definition in ``losses`` or ``weights``."""
