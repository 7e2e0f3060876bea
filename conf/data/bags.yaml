# A set of local descriptors for each sample: a file each in class folders, or arrays of many bags.
defaults:
  - /schema/data@_here_
  - _self_

name: bags
root: ???
labels: null
classes: null
several_labels: auto
label_separator: auto
