# XRCE's ILSVRC system: SIFT and colour, of 262,144 dimensions each.
defaults:
  - fv
  - _self_

descriptors: [sift, color]
regions: [1x1, 3x1, 2x2]
