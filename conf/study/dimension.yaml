# The losses against the size of the features (Figure 8, Table 8).
name: dimension
gaussians: [8, 16, 64, 256]
words: 1024
