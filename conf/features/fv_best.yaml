# The most accurate for objects without a network: 286,400 dimensions.
#
# The three channels have 103,200, 80,000 and 103,200.
defaults:
  - standard
  - _self_

descriptors: [sift, symmetric_sift, color]
max_pixels: 60000
stride: 4
gaussians: 160
vocabulary_descriptors: 160000
