# VLAD in place of `fv`: 65,536 dimensions.
defaults:
  - fv
  - _self_

coder: vlad
