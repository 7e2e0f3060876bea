# Text lists with a path and its labels on each line. Columns go by title, or by position from 1.
defaults:
  - /schema/data@_here_
  - _self_

name: list
train: null
val: null
test: null
root: null
suffix: null
path_column: auto
label_column: auto
parent_column: null
group_column: null
several_labels: auto
label_separator: auto
classes: null
skip_missing: false
