"""Find a data set's samples, labels and splits, and read its images.

A source (``sources/``) lists a data set as a ``Manifest`` (``manifest``), and ``splits`` draws the
splits that it lacks. Pixels are read only later, one image at a time (``images/``). ``tables/`` and
``arrays/`` parse the files that the sources of lists and of arrays are given.
"""
