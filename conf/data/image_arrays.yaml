# Small images and labels in arrays, as MedMNIST and Keras ship them.
defaults:
  - /schema/data@_here_
  - _self_

name: image_arrays
root: ???
labels: null
classes: null
several_labels: auto
label_separator: auto
