defaults:
  - base
  - sgd
  - _self_
  - data: digits
  - features: default_for/${data}
  - compression: auto
  - loss: auto
  - logger: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

callbacks: {}
logger: {}
seed: 0
update: null
output_dir: null
cache_dir: null
cache_limit: auto
max_unreadable: 0.05
checkpoint_share: 0.05
time_budget: null
check_resources: true

hydra:
  help:
    header: |
      Train a classifier, and tune it on validation data.

        python -m fvsvm.train
        python -m fvsvm.train data=folder data.root=photos loss=war output_dir=runs/a
        python -m fvsvm.train data=vectors data.root=embeddings.npy data.labels=labels.txt
        python -m fvsvm.train update=runs/a output_dir=runs/b

      Choices:

      ${fvsvm.choices:data,features,compression,loss,logger}
