# ImageNet's layout: `train/<wnid>/`, and a flat `val` folder with a file of its labels.
defaults:
  - /schema/data@_here_
  - _self_

name: imagenet
root: ???
# That file, if it is not found in the root.
labels: null
# The same for a flat `test` folder.
test_labels: null
# A `meta.mat` or a text file with the class of each number in those.
mapping: null
