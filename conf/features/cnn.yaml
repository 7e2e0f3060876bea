# A pretrained network's embedding: 512 dimensions for ResNet-18.
defaults:
  - fv
  - _self_

descriptors: [cnn]
network: resnet18.a1_in1k
max_pixels: 50176
scales: 1
coder: mean
regions: [1x1]
power: 1
