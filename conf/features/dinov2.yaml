# The class token of the pretrained DINOv2-small, with the mean and maximum of its 11×11 patches:
# 1,152 dimensions.
defaults:
  - cnn
  - _self_

network: vit_small_patch14_dinov2.lvd142m
input_size: 154
tokens: [class, patches, max]
