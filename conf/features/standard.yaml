# The default for images: shape, texture and colour, in 105,280 dimensions.
#
# The three channels have 41,280, 32,000 and 32,000.
defaults:
  - fv
  - _self_

descriptors: [sift, symmetric_sift, symmetric_color]
adapt: true
min_pixels: 20736
stride: 6
pca_dim: 62
whiten: true
gaussians: 64
vocabulary_descriptors: 32000
em_iterations: 4
# Classes of unlike colours have Gaussians of their own, and then differ only in the weights.
gradients: [weight, mean, variance]
# Each descriptor has its own.
position: null
intra: null
regions: null
