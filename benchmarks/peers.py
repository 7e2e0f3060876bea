"""The short scripts that a user would write in place of fvsvm. Each returns the test scores."""

from collections.abc import Iterator

import numpy as np
import torch
from sklearn.metrics import average_precision_score
from sklearn.model_selection import train_test_split
from sklearn.svm import LinearSVC

LOOP_ETAS, LOOP_PASSES, LOOP_BATCH = (0.3, 1, 3, 10), 5, 256


def plain_loop(
    x: np.ndarray, y: np.ndarray, test: np.ndarray, eta: float, passes: int
) -> np.ndarray:
    """Averaged minibatch softmax in torch, with a step ``eta`` for each sample of unit length."""
    *_, (weight, bias) = _loop_passes(x, y, np.arange(len(y)), eta, passes)
    return test @ weight.T + bias


def tune_plain_loop(x: np.ndarray, y: np.ndarray) -> tuple[float, int]:
    """Return the η and the passes that are best on a held-out fifth. A worse pass ends an η."""
    train, val = train_test_split(np.arange(len(y)), test_size=0.2, stratify=y, random_state=0)
    held_out, found = x[val], {}
    for eta in LOOP_ETAS:
        for passes, (weight, bias) in enumerate(_loop_passes(x, y, train, eta, LOOP_PASSES), 1):
            found[eta, passes] = np.mean((held_out @ weight.T + bias).argmax(1) == y[val])
            print(f"  plain_loop η={eta}, pass {passes}: {found[eta, passes]:.2%}", flush=True)
            if found[eta, passes] < found.get((eta, passes - 1), 0):
                break
    return max(found, key=found.__getitem__)


def _loop_passes(
    x: np.ndarray, y: np.ndarray, rows: np.ndarray, eta: float, passes: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the averaged weights and their bias after each pass over these rows."""
    vectors, labels, visited = map(torch.from_numpy, (x, y, rows))
    few = vectors[visited[:: max(len(rows) // 2000, 1)]]
    centre, random = few.mean(0), torch.Generator().manual_seed(0)
    size = eta / (few - centre).square().sum(1).mean().item()
    weight = torch.zeros(y.max() + 1, x.shape[1])
    mean, taken = torch.zeros_like(weight), 0
    for _ in range(passes):
        order = visited[torch.randperm(len(rows), generator=random)]
        for step, batch in enumerate(order.split(LOOP_BATCH)):
            inputs = vectors[batch].sub_(centre)
            gradient = (inputs @ weight.T).softmax(1)
            gradient[torch.arange(len(batch)), labels[batch]] -= 1
            weight.addmm_(gradient.T, inputs, alpha=-size)
            if step % 8 == 0:
                taken += 1
                mean.lerp_(weight, 3 / (taken + 2))
        yield mean.numpy(), -(mean @ centre).numpy()


def shrunk_lda(x: np.ndarray, y: np.ndarray, test: np.ndarray) -> Iterator[np.ndarray]:
    """The nearest class mean under the pooled covariance, shrunk by 1%. Scores come in blocks."""
    means = (
        torch.zeros(y.max() + 1, x.shape[1]).index_add_(0, *map(torch.from_numpy, (y, x))).numpy()
    )
    means /= np.bincount(y)[:, None]
    scatter = np.cov(x - means[y], rowvar=False, dtype=np.float32)
    scatter += np.eye(len(scatter)) * scatter.trace() / len(scatter) / 100
    weight = np.linalg.solve(scatter, means.T)
    bias = -np.einsum("dc,cd->c", weight, means) / 2
    return (test[start : start + 256] @ weight + bias for start in range(0, len(test), 256))


def ridge(x: np.ndarray, tags: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Ridge regression on several labels (N, C), with its penalty chosen by leave-one-out.

    A score is above 0 about as often as its tag occurs.
    """
    centre, rates, counts = x.mean(0), tags.mean(0, dtype=x.dtype), tags.sum(0)
    x = x - centre
    spectrum, basis = np.linalg.eigh(x @ x.T)
    targets, best = basis.T @ (tags - rates), -1.0
    for factor in (0.1, 0.3, 1, 3):
        inverse = 1 / (spectrum + factor * spectrum.mean())
        own = basis @ (targets * inverse[:, None])
        unseen = tags - own / (np.square(basis) @ inverse)[:, None]
        if (found := average_precision_score(tags[:, counts > 4], unseen[:, counts > 4])) > best:
            best, duals, ranked = found, own, np.sort(unseen, 0)
    thresholds = ranked[-counts.clip(1), np.arange(len(counts))]
    return (test - centre) @ x.T @ duals + rates - thresholds


def tune_linear_svc(x: np.ndarray, y: np.ndarray) -> float:
    """Return the C that is best on a held-out fifth."""
    train, val, y_train, y_val = train_test_split(x, y, test_size=0.2, stratify=y, random_state=0)
    costs = 0.001, 0.01, 0.1, 1
    return max(costs, key=lambda c: LinearSVC(C=c).fit(train, y_train).score(val, y_val))


def linear_svc(x: np.ndarray, y: np.ndarray, test: np.ndarray, cost: float) -> np.ndarray:
    """liblinear's one-vs-rest SVM."""
    return LinearSVC(C=cost).fit(x, y).decision_function(test)
