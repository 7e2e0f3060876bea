"""From a photo to its Fisher vector. ``Encoder.forward`` in ``encoder.py`` defines the path.

    1. descriptors/  A pyramid of the photo, and a descriptor for each patch: sift.py.
    2. pca.py        Fewer, decorrelated dimensions.
    3. gmm.py        The descriptors' statistics under a mixture of Gaussians.
    4. coders/       One normalised vector from those statistics: fisher.py.

``vocabulary.py`` learns the PCA and the GMM. The torch code defines every step, and ``kernels/``
only computes the same faster on a CPU.

Shapes: N images, T descriptors, K Gaussians, D dimensions, R regions, C classes.
"""
