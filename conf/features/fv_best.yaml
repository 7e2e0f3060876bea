# The most accurate recipe for objects without a network: 103,200 + 80,000 + 103,200 dimensions.
defaults:
  - standard
  - _self_

descriptors: [sift, symmetric_sift, color]
max_pixels: 60000
stride: 4
gaussians: 160
vocabulary_descriptors: 160000
