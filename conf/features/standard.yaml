# The default for images: shape and colour, in three channels of 30,720 dimensions.
defaults:
  - fv
  - _self_

descriptors: [sift, symmetric_sift, symmetric_color]
adapt: true
min_pixels: 20736
stride: 6
pca_dim: 62
whiten: true
position: true
gaussians: 48
vocabulary_descriptors: 60000
em_iterations: 4
regions: [1x1, 2x2]
intra: true
