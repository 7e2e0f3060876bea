# One of torchvision's sets. `data.options` are passed on to its class.
defaults:
  - /schema/data@_here_
  - _self_

name: torchvision
# The name of that class, such as `DTD`.
dataset: null
root: ???
# Let torchvision download the set.
download: false
options:
  # For FGVCAircraft: `variant`, `family` or `manufacturer`.
  annotation_level: null
  # For DTD: 1 to 10.
  partition: null
  # For Imagenette: `full`, `320px` or `160px`.
  size: null
  # For Places365: `true` for small images.
  small: null
  # For EMNIST: `byclass`, `bymerge`, `letters`, `digits` or `mnist`. `null` is `balanced`.
  split: null
