# One of torchvision's classification sets, kept under root as torchvision keeps it.
defaults:
  - /schema/data@_here_
  - _self_

name: torchvision
dataset: null
root: ???
download: false
options:
  annotation_level: null  # FGVCAircraft
  partition: null  # DTD
  size: null  # Imagenette
  small: null  # Places365
  split: null  # EMNIST
