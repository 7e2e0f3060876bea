"""Each sample's best class, and where its true one stands. A tie goes to the lower class."""

import numpy as np
import torch
from torch import Tensor

from fvsvm._compute import kernel, send, uses_cpu_kernels

LEADERS = 5
_NEVER = 1 << 62


def ranked(scores: Tensor, labels: np.ndarray) -> dict[str, np.ndarray]:
    """From scores (B, M, C): ``predicted``, its ``score``, and the truth's ``rank`` (B, M)."""
    if uses_cpu_kernels(scores) and labels.ndim == 1:
        values = scores.contiguous().numpy(force=True)
        predicted, ranks = values.argmax(2), np.empty(values.shape[:2], np.int64)
        best = np.empty(ranks.shape, values.dtype)
        _count_ahead(values, labels, predicted, best, ranks)
        return {"rank": ranks, "predicted": predicted, "score": best}
    truth = send(torch.from_numpy(labels), scores.device)
    found = zip(
        ("rank", "score", "predicted"), (_ranks(scores, truth), *scores.max(2)), strict=True
    )
    return {name: values.numpy(force=True) for name, values in found}


def of_labels(values: Tensor, labels: np.ndarray) -> Tensor:
    """From values (B, M, C), those (B, M) of each sample's class, or 0 if it is not among them."""
    truth = send(torch.from_numpy(labels), values.device)[:, None, None]
    own = values.take_along_dim(truth.clamp(max=values.shape[2] - 1), dim=2)
    return own.masked_fill(truth >= values.shape[2], 0)[..., 0]


def leaders(scores: Tensor, labels: np.ndarray) -> Tensor:
    """The five best classes (B, M, 5) or fewer, apart from those that the matrix (B, C) ignores."""
    ignored = send(torch.from_numpy(labels < 0), scores.device)
    scores, found = scores.masked_fill(ignored[:, None], -torch.inf), []
    for _ in range(min(LEADERS, scores.shape[2])):
        found.append(scores.argmax(2, keepdim=True))
        scores.scatter_(2, found[-1], -torch.inf)
    return torch.cat(found, 2)


def _ranks(scores: Tensor, labels: Tensor) -> Tensor:
    """How many wrong classes (B, M) score above the best right one."""
    classes = scores.shape[2]
    if labels.ndim == 2:
        own, truth = scores.masked_fill(labels[:, None] <= 0, -torch.inf).max(2, keepdim=True)
        scores = scores.masked_fill(labels[:, None] != 0, -torch.inf)
    else:
        truth = labels[:, None, None]
        own = scores.take_along_dim(truth.clamp(max=classes - 1), dim=2)
    lower = torch.arange(classes, device=scores.device) < truth
    ranks = torch.where(lower, scores >= own, scores > own).sum(2, dtype=torch.int32).long()
    return ranks.masked_fill_(truth[..., 0] >= classes, _NEVER)


@kernel(_nrt=False, fastmath=False)
def _count_ahead(
    scores: np.ndarray,
    labels: np.ndarray,
    predicted: np.ndarray,
    best: np.ndarray,
    ranks: np.ndarray,
) -> None:
    for i in range(len(scores)):
        for m in range(scores.shape[1]):
            row, label, ahead = scores[i, m], labels[i], 0
            best[i, m] = row[predicted[i, m]]
            if label >= len(row):
                ahead = _NEVER
            elif label != predicted[i, m]:
                own, lower, higher = row[label], row[:label], row[label:]
                for c in range(len(lower)):
                    ahead += lower[c] >= own
                for c in range(len(higher)):
                    ahead += higher[c] > own
            ranks[i, m] = ahead
