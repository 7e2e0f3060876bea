# PASCAL VOC: `VOCdevkit`, one year's folder, or a labelling tool's export.
defaults:
  - /schema/data@_here_
  - _self_

name: voc
root: ???
# The year, if the folder holds several.
year: null
boxes: false
