# root/train/<wnid>/..., and a flat root/val with a file of its labels.
defaults:
  - /schema/data@_here_
  - _self_

name: imagenet
root: ???
labels: null
test_labels: null
mapping: null
