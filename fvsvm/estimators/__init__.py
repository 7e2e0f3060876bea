"""scikit-learn's interface to the pipeline and the encoders.

``svm_classifier``, ``image_classifier`` and ``encoders`` have the four public estimators.
``arguments``, ``samples`` and ``targets`` check what a user passes, and convert it for the
pipeline. ``pickling`` has the form of a pickle, and ``migration`` opens those of earlier releases.
"""
