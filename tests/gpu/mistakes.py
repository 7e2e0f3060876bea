"""Device mistakes made on purpose, for the pretend GPU to catch."""

from unittest.mock import patch

import numpy as np
import torch

import fvsvm
from tests.gpu import pretend
from tests.problems import blobs


def attempt(statement):
    """Run it with the same matrix as ``cpu`` and as ``gpu``. Return what ``gpu`` then is."""
    cpu = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    names = {"cpu": cpu, "gpu": cpu.to("cuda"), "np": np, "pretend": pretend, "torch": torch}
    exec(statement, names)
    return str(names["gpu"].device), names["gpu"].tolist()


def waits_of(statement):
    cpu = torch.ones(2, 2)
    names = {"cpu": cpu, "gpu": cpu.to("cuda"), "torch": torch}
    with pretend.traced() as calls:
        exec(statement, names)
    return sum(call.waits for call in calls)


def accuracy(device):
    """In minibatches, for which the CPU runs the same torch code as a GPU."""
    x, y = blobs(120, 3, 16, signal=1.5)
    settings = {"loss": "mul", "eta": 0.1, "batch_size": 8, "max_epochs": 2, "random_state": 0}
    svm = fvsvm.SVMClassifier(**settings, early_stopping=False, device=device)
    return svm.fit(x, y).score(x, y)


def accuracy_with_a_forgotten_device(device):
    def indicator(classes, dtype):
        columns = torch.arange(3)  # lacks device=classes.device
        return (classes[..., None] == columns).to(dtype)

    with patch("fvsvm.svm.losses.Loss.one_hot", side_effect=indicator) as planted:
        found = accuracy(device)
    assert planted.called
    return found
