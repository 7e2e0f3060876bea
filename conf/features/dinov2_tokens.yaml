# DINOv2-small at the image's own shape: its class token, and the mean and the maximum of its
# patches. 1,152 dimensions.
defaults:
  - dinov2
  - _self_

input_size: null
tokens: [class, patches, max]
