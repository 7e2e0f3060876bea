# How many negatives one-vs-rest needs, at each dimension (Figure 3).
name: beta
# The values of β to try, beside `all`.
betas: [1, 2, 4, 8, 16, 32, 64]
# The sizes of the Fisher vectors' vocabularies.
gaussians: [8, 16, 64, 256]
# The size of a bag of words to try too, or `null`.
words: 1024
