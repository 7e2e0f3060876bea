# For images of 32 to 64 pixels: three channels of 32,000 dimensions.
#
# Every image is scaled to the area of 96×96, so a patch starts at an eighth of its side.
defaults:
  - fv
  - _self_

descriptors: [sift, symmetric_sift, symmetric_color]
max_pixels: 9216
min_pixels: 9216
scales: 4
stride: 3
cell_size: 3
pca_dim: 48
whiten: true
position: true
gaussians: 64
vocabulary_descriptors: 300000
regions: [1x1, 2x2]
