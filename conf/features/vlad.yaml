# VLAD: 65,536 dimensions, half as many as the Fisher vector's.
defaults:
  - fv
  - _self_

coder: vlad
