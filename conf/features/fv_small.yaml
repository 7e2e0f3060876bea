# The quickest for photos, and the default with tiles: SIFT alone, in 16,384 dimensions.
defaults:
  - fv
  - _self_

max_pixels: 40000
min_pixels: 4096
scales: 3
gaussians: 32
vocabulary_descriptors: 32000
em_iterations: 4
