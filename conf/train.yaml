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

# Lightning's callbacks, each added as `+callbacks.<name>._target_=<class>`.
callbacks: {}
# Lightning's loggers, added likewise.
logger: {}
# Decides every random draw, the splits included.
seed: 0
# A run, or a model's file, to bring up to date. See docs/update.md.
update: null
# The folder to write. `null` makes one in `runs`.
output_dir: null
# Where vectors and checkpoints are kept. `null` is the user's cache folder.
cache_dir: null
# The cache's size in gigabytes, or `inf`. `auto` is a quarter of the available disk, up to 100 GB.
cache_limit: auto
# The share of unreadable files past which a run stops. 1 skips them all.
max_unreadable: 0.05
# The share of SGD's time that checkpoints may take. 1 saves after every pass, and 0 never.
checkpoint_share: 0.05
# Seconds for the whole run. See docs/scaling.md#time.
time_budget: null
# Refuse a job that needs more memory or disk than is free.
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
