"""Read an image as pixels. Start at ``loading.read_pixels``.

``decoding`` and ``tiff`` turn a file into a ``Raster`` of stored values. ``pixels`` turns that into
what descriptors see, by an ``ImageNormalization`` that ``statistics`` fits to the training images.
"""
