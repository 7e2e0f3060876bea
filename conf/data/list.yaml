# Lists of images and labels: text, Excel, JSON, COCO, parquet or WebDataset.
# Columns go by title, or by position from 1.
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
split_column: auto
parent_column: null
group_column: null
several_labels: auto
label_separator: auto
boxes: auto
box_format: auto
classes: null
skip_missing: false
