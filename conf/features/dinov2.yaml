# The embedding of DINOv2-small, a vision transformer: 384 dimensions.
defaults:
  - cnn
  - _self_

network: vit_small_patch14_dinov2.lvd142m
input_size: 224
