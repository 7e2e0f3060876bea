# Quantization against hashing to the same size.
name: compression
# The compression ratios: some of these values.
ratios: [1, 4, 16, 32, 64]
