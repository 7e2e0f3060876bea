# What all the commands that compute share.
#
# In every config, the comment above a key is its line in docs/reference.md (`make docs`). A key
# without one takes that of the first command or choice that has it with the same default.
defaults:
  - hydra_settings
  - _self_

trainer:
  # `cpu`, `gpu` or `cuda`. `auto` takes a GPU if one works.
  accelerator: auto
  # The processes on each machine: a count, `-1` for all GPUs, or GPUs' numbers as in `[0,2]`.
  # `auto` is one, or `torchrun`'s count. See docs/scaling.md#several-devices.
  devices: auto
  # The number of machines.
  num_nodes: 1
# The most threads. `null` takes all the job's cores.
threads: null
# Replace another run, or rename a file that is in the way.
overwrite: false
