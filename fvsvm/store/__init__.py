"""Where vectors are kept between encoding and training, and how they are read back.

    dataset.py      Vectors with their labels, groups and weights: what training takes.
    vectors.py      Many arrays of codes as one matrix, which reader.py streams to a device.
    codecs/         Compression of vectors into codes, which compression.py chooses.
    shards.py       The files that hold the codes.
    cache.py        The folder of reusable results, whose rows index.py finds again.

Shapes: N samples, D dimensions, B block. A code stands for G dimensions, and a vector has M.
"""
