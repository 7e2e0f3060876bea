# The text files of CUB-200-2011 or NABirds.
defaults:
  - /schema/data@_here_
  - _self_

name: cub
root: ???
boxes: false
