# run f83c12c66f49dce6656d682afff8eb73
trainer:
  accelerator: auto
  devices: auto
  num_nodes: 1
threads: null
overwrite: false
seed: 0
output_dir: extraction
cache_dir: cache
max_unreadable: 0.05
check_resources: true
data:
  val_fraction: 0
  test_fraction: 0
  hierarchy: null
  groups: null
  folds: null
  include: []
  exclude: []
  name: folder
  root: bands
  nested: false
features:
  max_pixels: 40000
  min_pixels: 0
  max_height: null
  scales: 3
  stride: 4
  cell_size: 6
  window: sift
  contrast_threshold: 0.0001
  bands: null
  nodata: null
  tile: null
  pooling: auto
  network: null
  weights: null
  input_size: null
  pca_dim: 4
  whiten: false
  position: false
  gaussians: 2
  vocabulary_descriptors: 3000
  em_iterations: 30
  coder: fisher
  gradients:
  - mean
  - variance
  assignment: soft
  regions:
  - 1x1
  power: 0.5
  intra: false
  l2: true
  descriptors:
  - color
  channels: {}
  mirror: false
  from_model: null
