"""Local descriptors, which describe the patches of an image. ``sift.py`` is the default."""
