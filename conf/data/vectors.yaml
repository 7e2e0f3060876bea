# A matrix in a .npy, .npz or .safetensors file, or a folder of those, with its labels.
defaults:
  - /schema/data@_here_
  - _self_

name: vectors
root: ???
labels: null
classes: null
several_labels: auto
