# The most accurate recipe for photos without a network: three channels of 105,600 dimensions.
defaults:
  - fv
  - _self_

descriptors: [sift, symmetric_sift, color]
whiten: true
position: true
gaussians: 160
regions: [1x1, 2x2]
intra: true
