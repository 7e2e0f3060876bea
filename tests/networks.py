"""Tiny networks of a user's own, with each kind of output, and images for them."""

import numpy as np
import torch
from torch import nn

import fvsvm
from fvsvm.features.encoder import fingerprint_of
from tests.conftest import stripes

IMAGES = [np.asarray(stripes(1.5 * (number % 2), number, (64, 64))) for number in range(12)]
LABELS = ["across", "down"] * 6


class Net(nn.Module):
    """A network whose BatchNorm and dropout show if it runs in training mode."""

    def __init__(self, output="embedding", seed=0, gain=1.0):
        super().__init__()
        self.output, self.gain = output, gain
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            self.body = nn.Sequential(
                nn.Conv2d(3, 8, 8, 8), nn.BatchNorm2d(8), nn.Tanh(), nn.Dropout(0.5)
            )

    def forward(self, images):
        maps = self.body(self.gain * (images - 0.5)).abs()
        if self.output == "embedding":
            return maps.mean((2, 3))
        return maps.flatten(2).mT if self.output == "tokens" else maps

    def embed(self, images):
        return self(images)


def encoder(network, **keys):
    """Fit an encoder that sees ``IMAGES`` at their own size, and keeps its vectors' length."""
    features = {"network": network, "input_size": 64, "l2": False} | keys
    return fvsvm.ImageEncoder(features, 0, "cpu").fit(IMAGES)


def name_in_cache(network):
    return fingerprint_of(encoder(network)._encoders[0])


def names_in_cache():
    """Return the names of a module and a function that hold a hook and sets."""
    network, tags = Net(), set("abcdef")
    network.register_forward_hook(lambda _, given, found: found * len(tags))
    return [name_in_cache(each) for each in (network, lambda x: network(x) * ("a" in {"a", "b"}))]


def classifier(features, **options):
    svm = fvsvm.SVMClassifier(eta=1, beta=1, max_epochs=5, early_stopping=False)
    return fvsvm.ImageClassifier(features, svm, random_state=0, device="cpu", **options)


def planes(images=IMAGES):
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous() / 255


def train_further(network):
    """Take a step of SGD, which also moves the statistics of BatchNorm."""
    optimizer = torch.optim.SGD(network.train().parameters(), 0.5)
    network(planes()).sum().backward()
    optimizer.step()
