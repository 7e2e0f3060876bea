# YOLO's layout, in which each box is a sample.
defaults:
  - /schema/data@_here_
  - _self_

name: yolo
root: ???
classes: null
