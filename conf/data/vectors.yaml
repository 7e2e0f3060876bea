# A matrix with its labels: in .npy, .npz, .safetensors, .pt or HDF5 files, whole or in shards.
defaults:
  - /schema/data@_here_
  - _self_

name: vectors
root: ???
labels: null
classes: null
several_labels: auto
label_separator: auto
