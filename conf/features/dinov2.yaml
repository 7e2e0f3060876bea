# DINOv2-small, a vision transformer, on a square of 11×11 patches: its class token, and the mean
# and the maximum of its patches. 1,152 dimensions.
defaults:
  - cnn
  - _self_

network: vit_small_patch14_dinov2.lvd142m
input_size: 154
tokens: [class, patches, max]
