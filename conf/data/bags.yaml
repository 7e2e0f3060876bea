# Local descriptors for each sample, as files in class folders or as arrays.
defaults:
  - /schema/data@_here_
  - _self_

name: bags
# The folder, archive or file that holds the set.
root: ???
# An array file or a table of labels, if they are not beside the samples.
labels: null
# A file with the names of numbered labels.
classes: null
# `true` reads `oak, elm` as two labels, and `false` as one name. `auto` refuses what could be
# either.
several_labels: auto
# What separates several labels: the sign itself, or `comma`, `semicolon`, `bar` or `space`. `auto`
# takes any of the first three.
label_separator: auto
