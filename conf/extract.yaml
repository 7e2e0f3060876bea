defaults:
  - base
  - _self_
  - data: digits
  - features: default_for/${data}
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

seed: 0
output_dir: null
cache_dir: null
cache_limit: auto
max_unreadable: 0.05
check_resources: true

hydra:
  help:
    header: |
      Write vectors, labels and paths that NumPy opens and data=vectors trains on.

        python -m fvsvm.extract data=folder data.root=photos output_dir=vectors/a
        python -m fvsvm.extract data=folder data.root=more features.from_model=vectors/a

      Choices:

      ${fvsvm.choices:data,features}
