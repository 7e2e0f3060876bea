"""From a photo to its Fisher vector, by the modules of ``fvsvm.nn`` and a run's settings.

``Encoder.forward`` in ``encoder.py`` defines the path:

    1. descriptors/  A descriptor for each patch of a photo of any size. The default is sift.py.
    2. nn.PCA        Fewer, decorrelated dimensions.
    3. A coder       One normalised vector, such as ``nn.FisherVector`` under a Gaussian mixture.

``vocabulary.py`` learns the PCA and the mixture.

Shapes: N images, T descriptors, K Gaussians, D dimensions, R regions, C classes.
"""
