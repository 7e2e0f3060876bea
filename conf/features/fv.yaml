# The paper's Fisher vector: SIFT, PCA to 64 and 256 Gaussians, in 131,072 dimensions.
#
# The other presets start from it.
# Its values are the defaults of fvsvm/features/config.py, which `--cfg job` prints.
defaults:
  - /schema/features@_here_
