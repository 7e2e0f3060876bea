# The paper's Fisher vector: 131,072 dimensions. The other presets start from it.
# Its values are the defaults of fvsvm/features/config.py, which `--cfg job` prints.
defaults:
  - /schema/features@_here_
