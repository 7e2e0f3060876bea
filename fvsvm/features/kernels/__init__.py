"""Numba kernels for colour, mirroring and tiles. ``nn/kernels`` has the rest, and the switch."""
