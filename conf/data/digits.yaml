# The handwritten digits that ship in scikit-learn.
defaults:
  - /schema/data@_here_
  - _self_

name: digits
