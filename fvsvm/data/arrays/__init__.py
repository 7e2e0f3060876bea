"""Read and check arrays of vectors, bags or images, from NumPy, torch, safetensors and HDF5."""
