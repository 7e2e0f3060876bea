"""Coders, which pool an image's descriptors into one vector. ``fisher.py`` is the default."""
