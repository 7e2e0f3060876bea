"""What must work on a GPU. It runs on the pretend one, and on a real one where there is one.

To add a scenario, write a function that takes no arguments and has no leading underscore. It
becomes a test case, starts in an empty folder, and fails unless it computes on the device.
"""

import csv
import functools
import json
import pickle
from pathlib import Path
from unittest.mock import patch

import numpy as np
import timm
import torch
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.torch import save_file

import fvsvm
from fvsvm import nn
from fvsvm.training.spaces import Space
from tests import networks
from tests.conftest import TINY, run, stripes, write_photos
from tests.gpu import pretend
from tests.gpu.counts import many_classes
from tests.problems import blobs, several_labels, specimens

_FEATURES = *TINY[:5], "features.scales=2", "features.stride=8"
_QUICK = "sgd.eta=0.1", "sgd.max_epochs=2"
_VECTORS = "data=vectors", "data.root=set.npz"


def _on_gpu(command, *arguments):
    """Run a command that must compute on the device."""
    with pretend.at_work():
        result = run(command, *arguments, "trainer.accelerator=gpu")
        assert result.status == 0, result.err


def _on_cpu(command, *arguments):
    """Run a command that must leave the device alone."""
    before = pretend.products()
    result = run(command, *arguments, "trainer.accelerator=cpu")
    assert result.status == 0, result.err
    assert pretend.products() == before, "The CPU's run computed on the GPU."


def _on_both(command, *arguments):
    """Into the folders ``gpu`` and ``cpu``, with a cache each, so that both do all the work."""
    _on_gpu(command, *arguments, "output_dir=gpu", "cache_dir=gpu-cache")
    _on_cpu(command, *arguments, "output_dir=cpu", "cache_dir=cpu-cache")


def _metrics(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def _column(path, name):
    with Path(path).open(encoding="utf-8") as file:
        return [row[name] for row in csv.DictReader(file)]


def _assert_accurate(folder, metric="top1"):
    found = _metrics(folder)["test"][metric]
    assert found > 0.8, f"{metric} is {found}"


def _assert_same_scores(gpu, cpu, tolerance):
    """Of two tables."""
    scores = [np.array(_column(path, "score"), float) for path in (gpu, cpu)]
    assert np.ptp(scores[1]) > 10 * tolerance
    assert_allclose(*scores, atol=tolerance)


def _trains_as_on_the_cpu(x, y, *arguments, metric="top1"):
    np.savez("set.npz", x=x, y=y)
    _on_both("train", *_VECTORS, *_QUICK, "sgd.dtype=float64", *arguments)  # the later key wins
    _assert_accurate("gpu", metric)
    assert _metrics("gpu")["selected"] == _metrics("cpu")["selected"]
    gpu, cpu = (fvsvm.load(folder).decision_function(x) for folder in ("gpu", "cpu"))
    assert_allclose(gpu, cpu, atol=1e-5)


def _easy_blobs(count=120, dimension=16):
    return blobs(count, 3, dimension, signal=1.5)


def _bags():
    x, y = blobs(40 * 30, 2, 6, signal=1.5)
    return np.stack([x[label::2][n * 30 :][:30] for n in range(20) for label in (0, 1)]), y[:40]


@functools.cache
def _photos():
    """Made in the folder of the first scenario that asks. The others only read them."""
    return write_photos(Path("photos").absolute(), per_class=8)


def _photo_data():
    return "data=folder", f"data.root={_photos()}"


@functools.cache
def _photo_run():
    """Trained once on the device, with the default search."""
    folder = Path("run").absolute()
    settings = *_FEATURES, "sgd.max_epochs=3", f"output_dir={folder}", "cache_dir=run-cache"
    _on_gpu("train", *_photo_data(), *settings)
    return folder


def folds_and_the_check_for_leaks_give_the_cpus_results():
    x, y, _ = specimens(30, dimension=32, signal=0.1)
    np.savez("set.npz", x=x, y=y)
    fixed = "loss=mul", "sgd.dtype=float64", "sgd.early_stopping=false"
    _on_both("train", *_VECTORS, *_QUICK, *fixed, "data.folds=2", "data.groups=none")
    gpu, cpu = _metrics("gpu"), _metrics("cpu")
    assert [each["kind"] for each in gpu["warnings"]] == ["leak"]
    assert gpu["warnings"] == cpu["warnings"]
    assert_allclose(*(each["cv"]["calibration_error"] for each in (gpu, cpu)), atol=1e-4)


def the_default_search_learns_photos():
    _assert_accurate(_photo_run())
    assert len(json.loads((_photo_run() / "curves.json").read_text())["search"]) > 1
    new = [stripes(0.0, 99), stripes(np.pi / 2, 99)]
    assert_array_equal(fvsvm.load(_photo_run(), "cuda").predict(new), ["across", "down"])


def tiles_of_deep_bands_give_the_cpus_vectors_and_places():
    for number in range(12):
        bands = np.asarray(stripes(number % 2 * np.pi / 2, number), np.uint16)[..., [0, 1, 2, 0, 1]]
        Path(f"set/{number % 2}").mkdir(parents=True, exist_ok=True)
        np.save(f"set/{number % 2}/{number}.npy", 9000 + 3 * bands)
    settings = *_FEATURES, *_QUICK, "features.tile=32", "features.descriptors=[sift,color]"
    _on_gpu("train", "data=folder", "data.root=set", *settings, "output_dir=gpu", "cache_dir=cache")
    _assert_accurate("gpu")
    models, image = [fvsvm.load("gpu", device) for device in ("cuda", "cpu")], "set/1/1.npy"
    assert_allclose(*(model.transform(image) for model in models), atol=2e-2)
    assert_allclose(*(model.explain(image).parts for model in models), atol=2e-2)


def sift_and_colour_are_learned_and_fused():
    settings = *_FEATURES, *_QUICK, "loss.beta=2", "features.descriptors=sift+symmetric_color"
    extras = "features.whiten=true", "features.position=true", "features.intra=true"
    _on_gpu("train", *_photo_data(), *settings, *extras, "output_dir=gpu", "cache_dir=cache")
    _assert_accurate("gpu")
    assert [each["name"] for each in _metrics("gpu")["channels"]] == ["sift", "symmetric_color"]
    gpu, cpu = (fvsvm.load("gpu", device).transform(stripes(0.0, 99)) for device in ("cuda", "cpu"))
    assert_allclose(gpu, cpu, atol=5e-3)


def a_bag_of_words_learns_photos():
    settings = *_FEATURES, *_QUICK, "loss.beta=2", "features.coder=bov", "features.gaussians=8"
    _on_gpu("train", *_photo_data(), *settings, "output_dir=gpu", "cache_dir=cache")
    _assert_accurate("gpu")


def vlad_learns_photos_and_gives_the_vectors_of_the_cpu():
    settings = *_FEATURES, *_QUICK, "loss.beta=2", "features.coder=vlad", "features.assignment=hard"
    _on_gpu("train", *_photo_data(), *settings, "output_dir=gpu", "cache_dir=cache")
    _assert_accurate("gpu")
    models, image = [fvsvm.load("gpu", device) for device in ("cuda", "cpu")], stripes(0.0, 99)
    assert_allclose(*(model.transform(image) for model in models), atol=5e-3)
    assert_allclose(*(model.explain(image).parts for model in models), atol=5e-3)


def networks_learn_photos_and_give_the_vectors_of_the_cpu():
    torch.manual_seed(0)
    save_file(timm.create_model("test_resnet").state_dict(), "net.safetensors")
    network = "features.network=test_resnet", "features.weights=net.safetensors"
    new = [stripes(0.0, n, size) for n, size in enumerate([(64, 72), (50, 120), (64, 72)])]
    for preset, more in (("fv_cnn", _FEATURES[1:5]), ("cnn", ())):
        settings = f"features={preset}", "features.max_pixels=9216", *network, *more, "loss=mul"
        where = f"output_dir={preset}", "cache_dir=cache"
        _on_gpu("train", *_photo_data(), *settings, "sgd.eta=1", "sgd.max_epochs=3", *where)
        _assert_accurate(preset)
        gpu, cpu = (fvsvm.load(preset, device).transform(new) for device in ("cuda", "cpu"))
        assert_allclose(gpu, cpu, atol=5e-3)
    _on_gpu("predict", "model=fv_cnn", f"input={_photos()}/down/0.png", "heat_maps=maps")


def a_users_network_stays_on_its_device_and_gives_the_vectors_of_the_cpu():
    wanted = networks.encoder(networks.Net("map"), regions="2x1").transform(networks.IMAGES)
    for home, device in (("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")):
        network = networks.Net("map").to(home)
        features = {"network": network, "input_size": 64, "l2": False, "regions": "2x1"}
        fitted = fvsvm.ImageEncoder(features, 0, device).fit(networks.IMAGES)
        assert_allclose(fitted.transform(networks.IMAGES), wanted, atol=1e-4)
        fitted.features = None  # or the pickle would hold the user's own, on its device
        copied = pickle.loads(pickle.dumps(fitted)).set_params(device="cpu")
        assert_allclose(copied.transform(networks.IMAGES), wanted, atol=1e-4)
        assert {each.device.type for each in network.parameters()} == {home}


def a_transformers_tokens_give_the_vectors_of_the_cpu():
    torch.manual_seed(0)
    save_file(timm.create_model("test_vit").state_dict(), "net.safetensors")
    features = {"preset": "cnn", "network": "test_vit", "weights": "net.safetensors", "layer": 1}
    features |= {"tokens": "class+patches+max", "max_pixels": 12_000}
    new = [stripes(0.0, n, size) for n, size in enumerate([(64, 72), (50, 120), (64, 72)])]
    gpu, cpu = (
        fvsvm.ImageEncoder(features, 0, each).fit_transform(new) for each in ("cuda", "cpu")
    )
    assert_allclose(gpu, cpu, atol=1e-4)


def bags_are_learned():
    descriptors, labels = _bags()
    np.savez("bags.npz", descriptors=descriptors, labels=labels)
    settings = "data=bags", "data.root=bags.npz", "features.gaussians=1", *_QUICK, "loss.beta=1"
    _on_both("train", *settings)
    _assert_accurate("gpu")
    _assert_same_scores("gpu/predictions.csv", "cpu/predictions.csv", 5e-3)


def _fits_by_default_as_on_the_cpu(x, y, **settings):
    """In float64, where a CPU rounds nothing. Returns what both select."""
    half = len(x) * 3 // 5
    gpu, cpu = (
        fvsvm.SVMClassifier(**settings, max_epochs=3, random_state=0, device=device).fit(
            x[:half], y[:half], x[half:], y[half:]
        )
        for device in ("cuda", "cpu")
    )
    assert gpu.selected_ == cpu.selected_
    assert gpu.score(x, y) > 0.5
    assert_allclose(gpu.decision_function(x), cpu.decision_function(x), atol=1e-5)
    return gpu.selected_


def a_default_run_selects_the_plan_of_the_cpu():
    x, y = blobs(600, 3, 16, signal=0.8)
    np.savez("set.npz", x=x.astype(np.float32), y=y)
    _on_both("train", *_VECTORS)
    _assert_accurate("gpu")
    assert _metrics("gpu")["selected"] == _metrics("cpu")["selected"]
    gpu, cpu = (json.loads(Path(f, "curves.json").read_text())["search"] for f in ("gpu", "cpu"))
    assert [each["eta"] for each in gpu] == [each["eta"] for each in cpu]
    assert len(gpu) == 6
    _assert_same_scores("gpu/predictions.csv", "cpu/predictions.csv", 5e-3)


def each_loss_takes_the_minibatches_of_the_cpu():
    for loss in ("ovr", "mul", "rnk", "war", "softmax", "squared_hinge"):
        selected = _fits_by_default_as_on_the_cpu(*blobs(300, 4, 16, signal=0.7), loss=loss)
        assert (selected["start"], selected["batch_size"] > 1) == ("prior", True)


def several_labels_take_the_minibatches_of_the_cpu():
    assert _fits_by_default_as_on_the_cpu(*several_labels(300))["loss"] == "squared_hinge"


def many_classes_are_sampled_as_on_the_cpu():
    with many_classes():
        selected = _fits_by_default_as_on_the_cpu(*blobs(500, 50, 32, signal=1), loss="softmax")
    assert selected["start"] == "means"


def the_closed_form_is_that_of_the_cpu():
    for dimension in (16, 5000):
        x, y = blobs(150, 3, dimension, signal=10 / dimension**0.5)
        assert _fits_by_default_as_on_the_cpu(x, y, eta=0, start="means")["eta"] == 0


def gram_space_trains_as_on_the_cpu():
    with patch.object(Space, "gram", autospec=True, side_effect=Space.gram) as gram:
        for loss in ("auto", "squared_hinge"):
            _fits_by_default_as_on_the_cpu(*blobs(150, 3, 5000, signal=0.08), loss=loss)
    assert [call.args[0].device.type for call in gram.call_args_list] == 2 * ["cuda", "cpu"]


def a_default_fit_in_float32_is_as_accurate_as_in_the_integers_of_the_cpu():
    x, y = blobs(6000, 40, 512, signal=0.2)
    x, svm = x.astype(np.float32), fvsvm.SVMClassifier(loss="softmax", max_epochs=2, random_state=0)
    found = []
    for device in ("cuda", "cpu"):
        svm.set_params(device=device).fit(x[:2000], y[:2000], x[2000:3000], y[2000:3000])
        found.append((svm.score(x[3000:], y[3000:]), svm.selected_["batch_size"]))
    (gpu, gpu_batch), (cpu, cpu_batch) = found
    assert 0.6 < cpu < 0.99
    assert gpu_batch == cpu_batch > 1
    assert_allclose(gpu, cpu, atol=0.01)


def one_vs_rest_trains_as_on_the_cpu():
    _trains_as_on_the_cpu(*_easy_blobs(), "loss=ovr", "loss.beta=1")


def the_multiclass_loss_trains_as_on_the_cpu():
    _trains_as_on_the_cpu(*_easy_blobs(), "loss=mul")


def the_ranking_loss_trains_as_on_the_cpu():
    _trains_as_on_the_cpu(*_easy_blobs(), "loss=rnk")


def the_weighted_ranking_loss_trains_as_on_the_cpu():
    _trains_as_on_the_cpu(*_easy_blobs(), "loss=war")


def softmax_trains_as_on_the_cpu_under_a_preconditioner():
    _trains_as_on_the_cpu(*_easy_blobs(), "loss=softmax", "sgd.precondition=standardize")


def the_squared_hinge_trains_as_on_the_cpu():
    _trains_as_on_the_cpu(*_easy_blobs(), "loss=squared_hinge", "sgd.eta=0.01")


def replacement_and_weight_decay_train_as_on_the_cpu():
    _trains_as_on_the_cpu(
        *_easy_blobs(), "loss.beta=4", "sgd.replacement=true", "sgd.weight_decay=0.01"
    )


def float32_with_tf32_is_as_accurate_as_the_cpu():
    x, y = blobs(4000, 10, 100, signal=0.3)
    for loss in ("ovr", "softmax"):
        svm = fvsvm.SVMClassifier(loss=loss, eta=0.003, max_epochs=2, early_stopping=False)
        svm.set_params(random_state=0, **({"beta": "all"} if loss == "ovr" else {}))
        gpu, cpu = (
            svm.set_params(device=device).fit(x[:1500], y[:1500]).score(x[1500:], y[1500:])
            for device in ("cuda", "cpu")
        )
        assert 0.6 < cpu < 0.99
        assert_allclose(gpu, cpu, atol=0.005)


def a_hierarchy_trains_as_on_the_cpu():
    Path("tree.txt").write_text("0,pair\n1,pair\npair,all\n2,all\n")
    _trains_as_on_the_cpu(*_easy_blobs(), "loss=mul", "data.hierarchy=tree.txt")


def minibatches_with_weight_decay_train_as_on_the_cpu():
    decay = "sgd.weight_decay=0.01", "sgd.schedule=decaying"
    _trains_as_on_the_cpu(*_easy_blobs(), "loss.beta=1", "sgd.batch_size=8", *decay)


def few_long_vectors_train_as_on_the_cpu():
    """They are searched through their Gram matrix."""
    _trains_as_on_the_cpu(*_easy_blobs(60, 5000), "loss.beta=auto", "sgd.eta=0.001")


def several_labels_train_as_on_the_cpu():
    _trains_as_on_the_cpu(*several_labels(120), "loss.beta=1", metric="map")


def scalar_codes_train_as_on_the_cpu():
    _trains_as_on_the_cpu(*_easy_blobs(), "loss.beta=1", "compression=sq8")
    assert _metrics("gpu")["compression"] == "sq8"


def product_codes_are_learned():
    x, y = _easy_blobs(420)
    np.savez("set.npz", x=x, y=y)
    _on_both("train", *_VECTORS, *_QUICK, "loss.beta=1", "compression=pq")
    _assert_accurate("gpu")
    gpu, cpu = (_metrics(folder)["storage"] for folder in ("gpu", "cpu"))
    assert gpu["bytes_per_vector"] == 2
    assert_allclose(gpu["distortion"], cpu["distortion"], rtol=0.25)


def a_logger_sees_what_it_sees_on_the_cpu():
    _trains_as_on_the_cpu(*_easy_blobs(), "loss.beta=1", "logger=csv")
    logs = [f"{folder}/logs/version_0/metrics.csv" for folder in ("gpu", "cpu")]
    for name in ("val/top1", "train/objective"):
        gpu, cpu = (np.array(_column(log, name), float) for log in logs)
        assert len(gpu) == 2
        assert_allclose(gpu, cpu, rtol=1e-4)


def predict_writes_the_labels_and_heat_maps_of_the_cpu():
    write_photos(Path("new"), per_class=1, first=50)
    _on_gpu("predict", f"model={_photo_run()}", "input=new", "output=gpu.csv", "heat_maps=gpu")
    _on_cpu("predict", f"model={_photo_run()}", "input=new", "output=cpu.csv", "heat_maps=cpu")
    assert_array_equal(_column("gpu.csv", "label")[::3], ["across", "down", "slanted"])
    _assert_same_scores("gpu.csv", "cpu.csv", 5e-3)
    gpu, cpu = (Image.open(f"{folder}/down/50.png.heat.png") for folder in ("gpu", "cpu"))
    assert np.abs(np.asarray(gpu, float) - np.asarray(cpu, float)).mean() < 1


def evaluate_scores_as_on_the_cpu():
    _on_both("evaluate", f"model={_photo_run()}", *_photo_data())
    _assert_accurate("gpu")
    _assert_same_scores("gpu/predictions.csv", "cpu/predictions.csv", 5e-3)


def extract_writes_the_vectors_of_the_cpu():
    _on_both("extract", *_photo_data(), f"features.from_model={_photo_run()}")
    gpu, cpu = np.load("gpu/vectors.npy"), np.load("cpu/vectors.npy")
    assert_allclose(np.linalg.norm(gpu, axis=1), np.ones(24), atol=1e-4)
    assert_allclose(gpu, cpu, atol=5e-3)


def fuse_weighs_as_on_the_cpu():
    x, y = blobs(200, 3, 16, signal=0.7)
    np.savez("set.npz", x=x, y=y)
    for loss in ("mul", "rnk"):
        settings = f"loss={loss}", "sgd.refit=false", f"output_dir={loss}", "cache_dir=cache"
        _on_cpu("train", *_VECTORS, *_QUICK, *settings)
    _on_both("fuse", "models=[mul,rnk]", *_VECTORS)
    _assert_accurate("gpu")
    gpu, cpu = ([model["share"] for model in _metrics(f)["models"]] for f in ("gpu", "cpu"))
    assert_allclose(gpu, cpu, atol=1e-3)
    _assert_same_scores("gpu/predictions.csv", "cpu/predictions.csv", 1e-3)


def a_study_gives_the_table_of_the_cpu():
    x, y = _easy_blobs()
    np.savez("set.npz", x=x, y=y)
    _on_both("study", "study=beta", "study.betas=[1]", *_VECTORS, *_QUICK, "sgd.dtype=float64")
    gpu, cpu = (np.array(_column(f"{f}/table.csv", "top1"), float) for f in ("gpu", "cpu"))
    assert gpu.min() > 80, gpu
    assert_allclose(gpu, cpu)


def the_cache_of_a_run_is_listed_and_cleared():
    def entries():
        total = run("cache", "cache_dir=cache").out.partition("\ntotal")[2]
        return int(total.split()[0])

    x, y = _easy_blobs()
    np.savez("set.npz", x=x, y=y)
    _on_gpu("train", *_VECTORS, *_QUICK, "loss.beta=1", "compression=sq8", "cache_dir=cache")
    assert entries() > 0
    assert run("cache", "cache_dir=cache", "clear=true").status == 0
    assert entries() == 0


def a_loaded_model_scores_and_explains_as_on_the_cpu():
    gpu, cpu = fvsvm.load(_photo_run(), "cuda"), fvsvm.load(_photo_run(), "cpu")
    photo = stripes(0.0, 99)
    for method in ("transform", "decision_function", "predict_proba"):
        with pretend.at_work():
            found = getattr(gpu, method)(photo)
        assert_allclose(found, getattr(cpu, method)(photo), atol=5e-3)
    with pretend.at_work():
        why = gpu.explain(photo)
    assert why.label == "across"
    assert_allclose(why.bias + why.parts.sum(), why.score, atol=1e-3)
    assert_allclose(why.parts, cpu.explain(photo).parts, atol=1e-3)


def _classifier(device):
    return fvsvm.SVMClassifier(loss="mul", eta=0.1, max_epochs=2, random_state=0, device=device)


def _through_a_pickle(estimator):
    saved = pickle.dumps(estimator)
    assert b"GpuTensor" not in saved, "This pickle would not open without a GPU."
    return pickle.loads(saved)


def the_classifier_fits_as_on_the_cpu():
    x, y = _easy_blobs()
    gpu = _classifier("cuda").fit(torch.tensor(x, device="cuda"), torch.tensor(y, device="cuda"))
    cpu = _classifier("cpu").fit(x, y)
    assert gpu.score(x, y) > 0.8
    assert_allclose(gpu.coef_, cpu.coef_, atol=1e-9)
    assert_allclose(_through_a_pickle(gpu).predict_proba(x), cpu.predict_proba(x), atol=1e-6)


def partial_fit_goes_on_from_a_pickle_as_on_the_cpu():
    x, y = _easy_blobs()
    gpu, cpu = _classifier("cuda"), _classifier("cpu")
    for rows in (slice(60), slice(60, None)):
        with pretend.at_work():
            gpu = _through_a_pickle(gpu.partial_fit(x[rows], y[rows], classes=[0, 1, 2]))
        cpu.partial_fit(x[rows], y[rows], classes=[0, 1, 2])
    assert gpu.score(x, y) > 0.8
    assert_allclose(gpu.coef_, cpu.coef_, atol=1e-9)


def the_encoder_fits_and_transforms_as_on_the_cpu():
    sets = list(_bags()[0][:10])
    settings = {"gaussians": 2, "pca_dim": 4, "em_iterations": 3, "random_state": 0}
    with pretend.at_work():
        gpu = fvsvm.FisherVectorEncoder(**settings, device="cuda").fit(sets)
    with pretend.at_work():
        found = _through_a_pickle(gpu).transform(sets)
    cpu = fvsvm.FisherVectorEncoder(**settings, device="cpu").fit(sets)
    assert_allclose(found, cpu.transform(sets), atol=5e-3)


def _images():
    angles = [0.0, 1.5] * 6
    return [stripes(angle, seed) for seed, angle in enumerate(angles)], np.array(angles) > 0


def _image_features(**more):
    small = {"gaussians": 2, "pca_dim": 8, "vocabulary_descriptors": 1000, "em_iterations": 3}
    return {"preset": "fv_small", "scales": 2, "stride": 8} | small | more


def the_image_classifier_fits_reports_and_is_pickled_for_a_cpu():
    (images, y), features = _images(), _image_features(descriptors=["sift", "color"])
    svm = fvsvm.SVMClassifier(eta=1, beta="all", max_epochs=2)
    with pretend.at_work():
        gpu = fvsvm.ImageClassifier(features, svm, random_state=0, device="cuda")
        gpu.fit(images, y, groups=np.arange(12) // 2, sample_weight=np.arange(1, 13))
    with pretend.at_work():
        gpu.report(images, ~y, "report.html")
    assert gpu.score(images, y) == 1
    copy = _through_a_pickle(gpu)
    assert all(t.is_cpu for c in copy.model_.channels for t in (c.weight, *c.encoder.buffers()))
    with pretend.at_work():
        assert_allclose(copy.predict_proba(images), gpu.predict_proba(images), atol=1e-6)
    found = copy.set_params(device="cpu").decision_function(images)
    assert_allclose(found, gpu.decision_function(images), atol=0.01)


def the_image_encoder_fits_and_transforms_as_on_the_cpu():
    images, _ = _images()
    with pretend.at_work():
        gpu = fvsvm.ImageEncoder(_image_features(), random_state=0, device="cuda").fit(images)
    with pretend.at_work():
        found = _through_a_pickle(gpu).transform(images)
    assert_allclose(found, gpu.set_params(device="cpu").transform(images), atol=5e-3)


def a_model_moves_there_and_back_and_is_saved_from_either():
    (images, y), svm = _images(), fvsvm.SVMClassifier(eta=1, beta="all", max_epochs=2)
    model = fvsvm.ImageClassifier(_image_features(), svm, device="cpu").fit(images, y).model_
    expected = model.decision_function(images)
    model.save("cpu.safetensors")
    with pretend.at_work():
        assert_allclose(model.to("cuda").decision_function(images), expected, atol=0.01)
    model.save("gpu.safetensors")
    assert Path("gpu.safetensors").read_bytes() == Path("cpu.safetensors").read_bytes()
    assert_array_equal(model.to("cpu").decision_function(images), expected)


def the_torch_modules_fit_and_have_the_values_of_the_cpu():
    """The pretend GPU has no backward pass. ``tests/nn`` takes gradients on a real one."""
    random = torch.Generator().manual_seed(0)
    images, labels = torch.rand(4, 3, 40, 44, generator=random), torch.arange(4)
    sift, costs = nn.DenseSIFT(4, scales=2), 2 - 2 * torch.eye(32)
    with pretend.at_work():
        descriptors, _ = sift(images.cuda())
        pca = nn.PCA(8, 128).fit(descriptors)
        gmm = nn.GaussianMixture(2, 8).fit(pca(descriptors), iterations=2)
        pq = nn.ProductQuantizer(8, 4).fit(pca(descriptors))
        assert nn.WeightedRankingLoss(costs)(descriptors[:, 0, :32], labels.cuda()).is_cuda
    losses = nn.OneVsRestLoss(2), nn.MulticlassLoss(costs), nn.RankingLoss()
    coders = nn.FisherVector(gmm, 1), nn.VLAD(gmm, 1, regions=["2x1"])
    parts, found = torch.nn.ModuleList([pca, pq, *coders, *losses]), []
    for device in ("cuda", "cpu"):
        parts.to(device)
        descriptors, positions = sift(images.to(device, copy=True).requires_grad_())
        x = pca(descriptors)
        scores = sum(coder(x, positions=positions) for coder in coders)
        total = sum(loss(scores, labels.to(device)) for loss in losses)
        found.append([each.detach().cpu() for each in (total, scores, (pq(x) - x).norm())])
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-3)
