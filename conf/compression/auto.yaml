# `none` up to 4 GB, and for `data=vectors`. Otherwise `pq`, or `sq8` for a bag of words.
name: auto
# How many times smaller `pq` makes the vectors: 16, 32 or 64. A quarter of it must divide the
# dimension.
ratio: 32
