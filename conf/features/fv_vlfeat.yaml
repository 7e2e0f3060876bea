# VLFeat's recipe for Caltech-101: 209,920 dimensions.
defaults:
  - fv
  - _self_

max_pixels: 1000000
max_height: 480
scales: 7
cell_size: 8
pca_dim: 80
position: true
regions: [1x1, 2x2]
