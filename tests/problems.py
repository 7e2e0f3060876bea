"""Small noisy problems, shared by the tests of the trainer and the estimator."""

import numpy as np

from fvsvm.data.labels import Labels
from fvsvm.store.dataset import Dataset


def blobs(count=400, classes=5, dimension=60, signal=0.2, seed=0):
    random = np.random.default_rng(seed)
    means, y = random.normal(size=(classes, dimension)), np.arange(count) % classes
    return (signal * means[y] + random.normal(size=(count, dimension))) / 8, y


def several_labels(count=400, classes=4, dimension=20):
    """Each class adds its own direction. A tenth of the marks are to be ignored."""
    random = np.random.default_rng(0)
    marks = (random.random((count, classes)) < 0.3).astype(np.int8)
    x = marks @ random.normal(size=(classes, dimension)) + random.normal(size=(count, dimension))
    marks[random.random(marks.shape) < 0.1] = -1
    return x, marks


def labels_of(values, classes=None, costs=None):
    """Classes from ``classes`` on are ones that the classifier lacks."""
    values = np.asarray(values)
    count = values.shape[1] if values.ndim == 2 else max(values.max() + 1, classes or 0)
    return Labels.of(values, range(count)).renumbered(range(count), classes or count, costs)


def dataset(x, y, classes=None, costs=None):
    return Dataset.of(x, labels_of(y, classes, costs))


def unencoded(y, classes=None, costs=None):
    return dataset(np.empty((len(y), 0)), y, classes, costs)


def specimens(count=60, shots=5, classes=3, dimension=48, signal=0.0):
    """Vectors, labels and groups. A specimen's shots are near-copies, and stand together."""
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(count), shots)
    means = signal * random.normal(size=(classes, dimension))[np.arange(count) % classes]
    x = (means + random.normal(size=(count, dimension)))[groups]
    return x + 0.1 * random.normal(size=x.shape), groups % classes, groups
