# A matrix with its labels, in NumPy, safetensors, torch or HDF5 files.
defaults:
  - /schema/data@_here_
  - _self_

name: vectors
root: ???
labels: null
classes: null
several_labels: auto
label_separator: auto
