# root/<class>/..., or root/train, root/val and root/test holding those. Archives count as folders.
defaults:
  - /schema/data@_here_
  - _self_

name: folder
root: ???
nested: false
