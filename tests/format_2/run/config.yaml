# run f6ae9507d205f3311c6fa103bb39dea6
trainer:
  accelerator: cpu
  devices: auto
  num_nodes: 1
threads: null
overwrite: false
sgd:
  eta: auto
  weight_decay: null
  schedule: auto
  batch_size: 1
  dtype: float32
  fit_intercept: true
  shuffle: true
  replacement: false
  class_weight: null
  center: auto
  average: auto
  precondition: auto
  early_stopping: true
  max_epochs: 8
  min_epochs: auto
  patience: auto
  min_delta: 0.0
  metric: auto
  refit: true
callbacks: {}
logger: {}
seed: 0
update: null
output_dir: run
cache_dir: cache
cache_limit: auto
max_unreadable: 0.05
checkpoint_share: 0.05
time_budget: null
check_resources: true
data:
  val_fraction: 0.2
  test_fraction: 0.2
  hierarchy: null
  groups: null
  folds: null
  include: []
  exclude: []
  name: folder
  root: photos
  nested: false
features:
  max_pixels: 40000
  min_pixels: 4096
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
  layer: null
  tokens: null
  pca_dim: 8
  whiten: false
  position: false
  gaussians: 2
  vocabulary_descriptors: 3000
  em_iterations: 5
  coder: fisher
  gradients:
  - mean
  - variance
  assignment: soft
  regions:
  - 1x1
  - 3x1
  power: 0.5
  intra: false
  l2: true
  descriptors:
  - sift
  channels: {}
  mirror: false
  from_model: null
compression:
  name: auto
  ratio: 32
loss:
  name: ovr
  beta: auto
