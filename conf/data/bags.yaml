# A set of local descriptors for each sample: root/<class>/<name>.npy, or one .npz or .safetensors.
defaults:
  - /schema/data@_here_
  - _self_

name: bags
root: ???
labels: null
classes: null
several_labels: auto
