"""A trained model: from raw input to scores, and its file.

``model`` has the public ``Model``. It scores samples through ``inference``, which gets their
vectors from ``encoding``. ``explain`` takes a score apart by patch, and ``io`` has the file.
"""
