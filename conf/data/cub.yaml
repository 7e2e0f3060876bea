# The text files of CUB-200-2011 or NABirds.
defaults:
  - /schema/data@_here_
  - _self_

name: cub
root: ???
# Take the boxes as samples, and not the whole photos.
boxes: false
