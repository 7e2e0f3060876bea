defaults:
  - base
  - sgd
  - _self_
  - study: null
  - data: digits
  - features: study_for/${data}
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# The study's name, which must be given.
study: null
seed: 0
output_dir: null
cache_dir: null
cache_limit: auto
max_unreadable: 0.05
check_resources: true

hydra:
  help:
    header: |
      Run one of the papers' experiments on any data, for a table and a figure.

        python -m fvsvm.study study=gaussians
        python -m fvsvm.study study=beta data=folder data.root=photos features=fv_small
        python -m fvsvm.study study=samples data=vectors data.root=set.npz 'study.per_class=[2,5]'

      Choices:

      ${fvsvm.choices:study,data,features}

