# Product quantization, which needs at least 256 training samples.
name: pq
ratio: 32
