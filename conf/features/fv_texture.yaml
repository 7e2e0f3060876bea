# For textures and materials: 40,960 dimensions.
defaults:
  - fv
  - _self_

max_pixels: 200000
scales: 7
pca_dim: 80
regions: [1x1]
