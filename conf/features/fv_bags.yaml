# The default for bags of descriptors: up to 8,192 dimensions.
defaults:
  - fv
  - _self_

gaussians: 64
regions: [1x1]
