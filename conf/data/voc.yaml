# PASCAL VOC: VOCdevkit, or a folder that holds JPEGImages and ImageSets.
defaults:
  - /schema/data@_here_
  - _self_

name: voc
root: ???
year: null
boxes: false
