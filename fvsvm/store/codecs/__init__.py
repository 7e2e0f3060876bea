"""Codecs, which store a vector as codes and decode it again. ``pq.py`` compresses the most."""
