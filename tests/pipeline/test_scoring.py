"""Stored PQ codes are scored through tables, and get the scores of their decoded vectors."""

from unittest.mock import patch

import numpy as np
import pytest
import torch

from fvsvm.model.inference import Channel, score_vectors
from fvsvm.model.model import Model
from fvsvm.pipeline.scoring import score_stored
from fvsvm.store.codecs.pq import ProductCodec
from fvsvm.store.vectors import VectorSet
from fvsvm.svm.batches import CodeBatch, has_kernels
from fvsvm.svm.calibration import Calibration
from tests.problems import dataset

COUNT, CLASSES = 1100, 5


class Scores(list):
    def add(self, scores, rows):
        self.append(scores)


def channel_with_codes(parts, share):
    """The vectors lie far from zero."""
    torch.manual_seed(parts)
    codec = ProductCodec(20 + torch.randn(parts, 256, 8))
    vectors = VectorSet([(torch.randint(256, (COUNT, parts)).byte().numpy(), codec)], 8 * parts)
    x = vectors.read(np.arange(COUNT))
    channel = Channel(None, torch.randn(CLASSES, 8 * parts), torch.randn(CLASSES), share)
    return channel, dataset(x.numpy(), np.arange(COUNT) % CLASSES).with_vectors(vectors), x


@pytest.mark.parametrize(("parts", "by_tables"), [([8], True), ([8, 12], True), ([8, 7], False)])
def test_codes_score_as_their_vectors(parts, by_tables):
    channels, stored, decoded = zip(*map(channel_with_codes, parts, (0.7, 0.3)), strict=True)
    model = Model(list(range(CLASSES)), channels, Calibration(1.0, multilabel=False), {})
    with patch.object(CodeBatch, "scores", autospec=True, side_effect=CodeBatch.scores) as tables:
        (found,) = score_stored(model, "", stored, lambda data: [Scores()])
    assert tables.called == (by_tables and has_kernels(torch.device("cpu"), torch.float32))
    expected = score_vectors(channels, decoded).sum(1, keepdim=True)
    assert (torch.cat(found) - expected).abs().max() < expected.std(0).min() / 100


def test_codes_that_hold_two_channels_side_by_side_are_decoded():
    whole, data, x = channel_with_codes(8, 0.5)
    channels = [whole._replace(weight=half) for half in whole.weight.split(32, 1)]
    model = Model(list(range(CLASSES)), channels, Calibration(1.0, multilabel=False), {})
    (found,) = score_stored(model, "", [data], lambda data: [Scores()])
    expected = score_vectors(channels, [x]).sum(1, keepdim=True)
    torch.testing.assert_close(torch.cat(found), expected, rtol=1e-4, atol=1e-3)
