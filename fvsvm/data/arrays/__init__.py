"""Read and check arrays of vectors or descriptors, from NumPy, torch, safetensors and HDF5."""
