defaults:
  - base
  - _self_
  - data: digits
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# Two or more models' files or runs, as in `'models=[runs/a,runs/b]'`.
models: ???
seed: 0
output_dir: null
cache_dir: null
cache_limit: auto
max_unreadable: 0.05

hydra:
  help:
    header: |
      Join saved models by class name, with weights from the data's validation part.

        python -m fvsvm.fuse 'models=[runs/a,runs/b]' data=folder data.root=photos output_dir=runs/ab
