# The tokens of `dinov2` from twice as many patches, at the image's own shape.
defaults:
  - dinov2
  - _self_

input_size: null
