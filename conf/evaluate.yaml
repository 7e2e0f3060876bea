defaults:
  - base
  - _self_
  - data: digits
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# The run, or model file, to measure.
model: ???
# The samples to score: `test`, `all`, or `auto` for those that the model has not seen.
split: auto
seed: 0
output_dir: null
cache_dir: null
cache_limit: auto
max_unreadable: 0.05

hydra:
  help:
    header: |
      Measure a saved model on labelled photos or vectors.

        python -m fvsvm.evaluate model=runs/a data=folder data.root=photos output_dir=runs/a-eval
