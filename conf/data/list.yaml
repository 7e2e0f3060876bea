# Tables of images and labels: text, Excel, JSON, COCO, parquet or WebDataset. Columns go by title,
# or by position from 1.
defaults:
  - /schema/data@_here_
  - _self_

name: list
# The training list.
train: null
# The validation list.
val: null
# The test list.
test: null
# The folder or archive of the photos, if it is not each list's own. Given alone, a set that brings
# its own lists.
root: null
# The extension of names that are listed without one.
suffix: null
# The column of paths.
path_column: auto
# The column of labels, or several in `[brackets]`.
label_column: auto
# The column of splits. `null` ignores such a column.
split_column: auto
# A column of coarser classes, which becomes the hierarchy.
parent_column: null
# A column of groups, which no split separates.
group_column: null
several_labels: auto
label_separator: auto
# The four columns of a box in `[brackets]`, or `false` for whole photos.
boxes: auto
# What those columns mean: `xyxy`, `xywh` or `cxcywh`.
box_format: auto
classes: null
# Leave out missing files, which otherwise stop the run.
skip_missing: false
