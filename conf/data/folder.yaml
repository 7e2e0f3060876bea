# Photos in `<root>/<class>/`, or in `train`, `val` and `test` folders of classes. Archives count
# too.
defaults:
  - /schema/data@_here_
  - _self_

name: folder
root: ???
# Make each subfolder a class of its own, such as `cat/indoors`.
nested: false
