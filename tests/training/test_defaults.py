"""Fits with no settings: the closed form, many classes, codes, Gram space and the warm refit."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestCentroid

from fvsvm import SVMClassifier
from fvsvm.runtime.checkpoints import Checkpoints
from fvsvm.store.codecs.pq import ProductCodec
from fvsvm.store.dataset import Splits
from fvsvm.store.vectors import VectorSet
from fvsvm.svm import batches, linear_svm
from fvsvm.svm.config import AutoSettings
from fvsvm.svm.losses import LOSSES
from fvsvm.svm.weights import Weights
from fvsvm.training import fit, plan, solver, spaces
from fvsvm.training.config import SgdSettings
from fvsvm.training.trial import Trial
from tests.problems import blobs, dataset, several_labels

CPU = torch.device("cpu")
needs_kernels = pytest.mark.skipif(
    not batches.has_kernels(CPU, torch.float32), reason="the kernels are for AVX2 or wider"
)


def classifier(**settings):
    return SVMClassifier(**{"random_state": 0, "device": "cpu"} | settings)


def accuracy(model, x, y, count):
    return model.fit(x[:count], y[:count]).score(x[count:], y[count:])


def teacher(count, classes, dimension):
    """Labels from a linear rule on skewed noise, whose classes' means say little of that rule."""
    random = np.random.default_rng(0)
    x = random.standard_exponential((count, dimension), np.float32) ** 2
    x[:, 16:] /= 20
    return x, ((x[:, :16] - 2) @ random.normal(size=(16, classes))).argmax(1)


def run(splits, checkpoints=None, **settings):
    where = {"seed": 0, "device": CPU, "checkpoints": Checkpoints(checkpoints)}
    return fit.fit(splits, AutoSettings("auto"), SgdSettings(**settings), **where)


def score(fitted, x, y):
    return np.mean((x @ fitted.weight.numpy().T + fitted.bias.numpy()).argmax(1) == y)


@pytest.mark.parametrize("classes", [40, 100])
def test_isotropic_noise_gets_the_accuracy_of_the_class_means(classes):
    x, y = blobs(100 * classes, classes, 256, signal=0.25)
    ideal = accuracy(NearestCentroid(), x, y, 20 * classes)
    assert 0.5 < ideal < 0.9
    assert accuracy(classifier(), x, y, 20 * classes) > ideal - 0.02


def test_the_closed_form_is_lda_under_noise_of_any_shape():
    x, y = blobs(12_000, 300, 48, signal=0.6)
    x = x @ np.random.default_rng(1).normal(size=(48, 48)).clip(-1, 1) + 3 * x
    ideal = accuracy(LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01), x, y, 3600)
    assert ideal > accuracy(NearestCentroid(), x, y, 3600) + 0.1
    assert accuracy(classifier(start="means", eta=0), x, y, 3600) > ideal - 0.015


def test_the_closed_form_counts_a_sample_by_its_weight():
    x, y = blobs(600, 3, 10, signal=1)
    wrong = np.r_[y[:300], (y[300:] + 1) % 3]
    svm = classifier(start="means", eta=0).fit(x, wrong, sample_weight=np.repeat([0.01, 1], 300))
    assert svm.score(x, (y + 1) % 3) > 0.9


def test_the_closed_form_does_not_lose_its_small_classes():
    x, y = blobs(4000, 200, 128, signal=0.6)
    is_kept = np.arange(4000) // 200 <= y % 8
    is_test = (np.arange(4000) >= 1600) & (y % 8 == 0)
    assert np.array_equal(np.bincount(y[is_kept]), np.arange(200) % 8 + 1)
    ours, plain = (
        model.fit(x[is_kept], y[is_kept]).score(x[is_test], y[is_test])
        for model in (classifier(start="means", eta=0), NearestCentroid())
    )
    assert ours > plain + 0.25


def tagged(count):
    random = np.random.default_rng(0)
    tags = (random.random((count, 20)) < 0.4 / np.arange(1, 21) ** 0.7).astype(int)
    return random, tags


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_long_rows_do_not_throw_the_weights_off(dtype, monkeypatch):
    monkeypatch.setattr(linear_svm, "_SMALL_BATCH", 0)
    monkeypatch.setattr(spaces, "_KERNEL_VALUES", 0)
    random, tags = tagged(10_000)
    x = (random.normal(size=(10_000, 64)) + tags @ random.normal(0, 0.4, (20, 64))).astype(dtype)
    clean = accuracy(classifier(), x, tags, 8000)
    x[300:8000:400] *= 25
    assert accuracy(classifier(), x, tags, 8000) > clean - 0.02 > 0.7


@pytest.mark.parametrize("loss", ["softmax", "squared_hinge"])
@pytest.mark.parametrize("problem", [blobs, several_labels])
@pytest.mark.parametrize(("dtype", "error"), [("float32", 1e-4), ("float64", 1e-10)])
def test_small_minibatches_take_the_steps_of_torchs(loss, problem, dtype, error, monkeypatch):
    x, y = problem(403)  # the last batch of a pass is short
    x[::50] *= 20  # these are damped
    whole = dataset(x.astype(dtype), y)
    splits = Splits(whole.take(slice(100, None)), whole.take(slice(100)), whole)
    sgd = SgdSettings(max_epochs=5, dtype=dtype)

    def fitted():
        return fit.fit(splits, LOSSES[loss].Settings(loss), sgd, seed=0, device=CPU)

    with monkeypatch.context() as patch:
        patch.setattr(linear_svm, "minibatch", None)
        compiled = fitted()
    monkeypatch.setattr(linear_svm, "_SMALL_BATCH", 0)
    expected = fitted()
    assert compiled.selected == expected.selected
    assert len(expected.curves["search"]) == 5
    torch.testing.assert_close(compiled.weight, expected.weight, rtol=error, atol=error)
    torch.testing.assert_close(compiled.bias, expected.bias, rtol=error, atol=error)


@pytest.mark.parametrize(("count", "threads"), [(400, 1), (20_000, 2)])
def test_only_a_large_fit_wakes_torchs_threads(count, threads, monkeypatch):
    seen, begin = set(), Trial.begin_epoch
    monkeypatch.setattr(
        Trial, "begin_epoch", lambda t: seen.add(torch.get_num_threads()) or begin(t)
    )
    torch.set_num_threads(2)
    run(Splits(dataset(*blobs(count))), max_epochs=1)
    assert (seen, torch.get_num_threads()) == ({threads}, 2)


def test_a_batch_that_overshoots_does_not_diverge():
    random, tags = tagged(2000)
    x = random.normal(size=(2000, 8)) + tags @ random.normal(size=(20, 8))
    svm = classifier(loss="squared_hinge", eta=3.0, batch_size=100, start="prior", max_epochs=9)
    assert np.abs(svm.set_params(early_stopping=False).fit(x, tags).coef_).max() < 100


def test_sgd_wins_where_the_means_say_little_and_matches_logistic_regression():
    x, y = teacher(9000, 6, 16)
    found = accuracy(svm := classifier(), x, y, 4000)
    assert svm.selected_["eta"] > 0
    assert found > accuracy(classifier(start="means", eta=0), x, y, 4000) + 0.1
    assert found > accuracy(LogisticRegression(max_iter=999), x, y, 4000) - 0.03


@pytest.mark.parametrize("problem", [teacher(900, 6, 16), blobs(900, 40, 256, signal=0.3)])
def test_the_selected_settings_give_the_same_model(problem):
    found = classifier().fit(*problem)
    selected = found.selected_ | {"beta": "auto", "max_epochs": found.n_iter_}
    del selected["epochs"]
    alone = classifier(early_stopping=False, **selected).fit(*problem)
    np.testing.assert_allclose(alone.coef_, found.coef_, atol=1e-5)


def test_partial_fit_goes_on_learning_after_the_closed_form():
    x, y = blobs(12_000, 100, 128, signal=0.35)
    svm = classifier(max_epochs=1).fit(x[:500], y[:500], x[500:3000], y[500:3000])
    before = svm.score(x[9000:], y[9000:])
    assert svm.selected_["eta"] == 0
    assert svm.partial_fit(x[3000:9000], y[3000:9000]).score(x[9000:], y[9000:]) > before + 0.1


@pytest.mark.slow
def test_many_classes_start_from_the_closed_form_and_score_a_few_at_each_step(monkeypatch):
    for module in (plan, solver):
        monkeypatch.setattr(module, "MANY_CLASSES", 100)
    monkeypatch.setattr(solver, "SAMPLED_CLASSES", 64)
    x, y = teacher(14_000, 200, 16)
    y, written, put = np.unique(y, return_inverse=True)[1], [], Weights.put
    monkeypatch.setattr(Weights, "put", lambda w, *a: written.append(len(a[0])) or put(w, *a))
    found = accuracy(svm := classifier(batch_size=32, max_epochs=6), x, y, 12_000)
    assert (svm.selected_["start"], set(written)) == ("means", {64})
    assert found > accuracy(classifier(start="means", eta=0), x, y, 12_000) + 0.05


@pytest.fixture
def plentiful(monkeypatch):
    """A set that trains as a large one of long vectors does: its splits as codes, and its test."""
    monkeypatch.setattr(plan, "SHORT", 0)
    monkeypatch.setattr(plan, "GRAM_VECTORS", 0)
    monkeypatch.setattr(linear_svm, "_SMALL_BATCH", 0)
    monkeypatch.setattr(spaces, "_KERNEL_VALUES", 0)
    x, y = teacher(6000, 12, 64)
    codec = ProductCodec(torch.tensor(x[:256]).view(256, -1, 4).transpose(0, 1))
    codes = VectorSet([(codec.encode(torch.tensor(x)).numpy(), codec)], 64)
    whole, decoded = dataset(x, y).with_vectors(codes), codes.read(np.arange(6000)).numpy()
    parts = (whole.take(slice(*ends)) for ends in ((0, 2400), (2400, 3000), (0, 3000)))
    return Splits(*parts), decoded[3000:], y[3000:]


@needs_kernels
def test_codes_train_and_validate_undecoded_and_as_their_vectors_do(plentiful, monkeypatch):
    (splits, *test), decoded, decode = plentiful, [], ProductCodec.decode_into

    def counted(codec, out, *given):
        decoded.append(len(out))
        decode(codec, out, *given)

    monkeypatch.setattr(ProductCodec, "decode_into", counted)
    on_codes = run(splits, min_epochs=6)
    assert sum(decoded) <= 3000 + 256  # for the moments, and the size of a batch
    monkeypatch.setattr(spaces, "has_kernels", lambda *_: False)
    assert score(on_codes, *test) == pytest.approx(
        score(run(splits, min_epochs=6), *test), abs=0.02
    )
    assert score(on_codes, *test) > 0.6


def test_a_plentiful_refit_of_short_vectors_goes_on_and_resumes(plentiful, monkeypatch, tmp_path):
    (splits, *test), starts, begin, stops = plentiful, [], Trial.begin_epoch, False

    def watched(trial):
        if not trial.validates:
            starts.append(trial.solvers[0].svm.weights.matrix.norm().item())
            if stops:
                raise KeyboardInterrupt
        begin(trial)

    monkeypatch.setattr(Trial, "begin_epoch", watched)
    run(splits, min_epochs=4)
    assert starts[0] == 0  # long vectors start again
    starts.clear()
    monkeypatch.setattr(plan, "SHORT", 64)
    whole = run(splits, min_epochs=4)
    assert len(starts) == 1 < whole.selected["epochs"]
    assert starts[0] > 0
    assert score(whole, *test) > score(run(splits._replace(refit=None), min_epochs=4), *test) - 0.01
    stops = True
    with pytest.raises(KeyboardInterrupt):
        run(splits, tmp_path, min_epochs=4)
    stops = False
    assert torch.equal(run(splits, tmp_path, min_epochs=4).weight, whole.weight)


@pytest.mark.parametrize("ended", [0, 1, 3])
def test_a_search_that_is_stopped_in_either_round_resumes(ended, monkeypatch, tmp_path):
    data = dataset(*teacher(900, 6, 16))
    splits = Splits(data.take(slice(300)), data.take(slice(300, None)))
    whole, end, epochs = run(splits), Trial.end_epoch, []

    def stopping(trial):
        if len(epochs) == ended:
            raise KeyboardInterrupt
        epochs.append(trial.epoch)
        return end(trial)

    with monkeypatch.context() as patch:
        patch.setattr(Trial, "end_epoch", stopping)
        with pytest.raises(KeyboardInterrupt):
            run(splits, tmp_path)
    resumed = run(splits, tmp_path)
    assert torch.equal(resumed.weight, whole.weight)
    assert resumed.curves == whole.curves


def test_few_long_vectors_with_repeats_train_in_gram_space():
    x, y = blobs(500, 4, 4200, signal=0.1)
    x[1:40:4] = x[1]
    data = replace(
        dataset(x.astype(np.float32), y), groups=np.where(x[:, 0] == x[1, 0], 1, range(500))
    )
    fitted = run(Splits(data.take(slice(200))))
    assert fitted.basis is not None
    assert score(fitted, x[200:], y[200:]) > accuracy(NearestCentroid(), x, y, 200) - 0.05 > 0.6
