"""Tiny random networks, from local files."""

import os
import sys

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import fvsvm
from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.features.config import FeatureSettings
from fvsvm.features.descriptors.network import NetworkFeatures
from fvsvm.features.encoder import Encoder
from fvsvm.model.encoding import encode_images
from fvsvm.nn.pooling import MeanCoder
from fvsvm.store import shards
from tests.conftest import run, stripes, train

PIXELS = np.asarray(stripes(0.3, 0, (160, 160)))


def saved(name="test_resnet", file="net.safetensors"):
    torch.manual_seed(0)
    network = timm.create_model(name).eval()
    (save_file if file.endswith("safetensors") else torch.save)(network.state_dict(), file)
    return network


def features(name="test_resnet", file="net.safetensors", **settings):
    defaults = {"descriptors": "cnn", "max_pixels": 160**2, "scales": 1, "regions": "1x1"}
    return NetworkFeatures.of(FeatureSettings(network=name, weights=file, **defaults | settings))


@pytest.mark.parametrize(
    ("name", "file"), [("test_resnet", "a.safetensors"), ("test_vit", "a.pth")]
)
def test_the_embedding_is_the_networks_own(name, file, device):
    network = saved(name, file)
    config = timm.data.resolve_model_data_config(network)
    image = torch.tensor((PIXELS / 255 - config["mean"]) / config["std"]).permute(2, 0, 1)[None]
    expected = network.forward_head(network.forward_features(image.float()), pre_logits=True)
    found, _ = features(name, file, coder="mean").to(device)(PIXELS)
    torch.testing.assert_close(found.cpu(), expected, atol=1e-2 if found.is_cuda else 1e-4, rtol=0)


@pytest.mark.parametrize(("name", "count"), [("test_resnet", 25 + 16), ("test_vit", 100)])
def test_local_features_cover_the_image_row_by_row(name, count):
    saved(name)
    descriptor = features(name, scales=2)
    found, positions = descriptor(PIXELS)
    assert found.shape == (count, descriptor.dimension)
    assert positions[0, 0] == positions[0, 1] == positions[1, 0] < positions[1, 1]
    torch.testing.assert_close(positions.mean(0), torch.tensor([0.5, 0.5]))
    areas = descriptor.patch_sizes(PIXELS, positions).prod(1)
    assert areas.sum().item() == pytest.approx(2 if name == "test_resnet" else 1)  # each scale's
    assert descriptor(np.zeros((1, 900, 1), np.uint8))[0].isfinite().all()


def encoder_of(descriptor):
    return Encoder(descriptor, None, MeanCoder(descriptor.dimension, ["1x1", "3x1"]))


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_images_share_batches_and_give_what_they_give_alone(name, device, tmp_path):
    saved(name)
    encoder, sizes = encoder_of(features(name, scales=2)), []
    images = [np.asarray(stripes(0.3, n, (90, 90 + 60 * (n % 2)))) for n in range(6)]
    alone = [encoder([image])[0] for image in images]
    torch.set_num_threads(1)
    stem = next(encoder.to(device).descriptor.network.children())
    stem.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    rows = list(encode_images([encoder], [images[0], tmp_path / "absent.png", *images[1:]]))
    assert isinstance(rows.pop(1), UnreadableImageError)
    np.testing.assert_allclose(rows, alone, atol=1e-3)
    assert sizes == ([3] * 4 if name == "test_resnet" else [6])


def test_a_few_images_are_shared_among_the_threads():
    saved()
    encoder, sizes = encoder_of(features()), []
    stem = next(encoder.descriptor.network.children())
    stem.register_forward_pre_hook(lambda _, given: sizes.append(len(given[0])))
    torch.set_num_threads(4)
    assert len(list(encode_images([encoder], [PIXELS] * 8))) == 8
    assert sizes == [2] * 4


@pytest.mark.parametrize("side", [20, 96, 250])
def test_a_network_resizes_as_it_was_trained_and_an_older_model_bilinearly(side):
    saved("test_vit")
    descriptor = features("test_vit", input_size=96)
    spec = descriptor.spec()
    new = NetworkFeatures.restore(descriptor.state_dict(), **spec)
    del spec["bicubic"]
    old = NetworkFeatures.restore(descriptor.state_dict(), **spec)
    assert old.spec() == spec
    pixels = np.random.default_rng(0).integers(256, size=(side, 96, 1), dtype=np.uint8)
    image = Image.fromarray(pixels[..., 0] / np.float32(255))
    for each, method in (new, Image.Resampling.BICUBIC), (old, Image.Resampling.BILINEAR):
        (level,) = each.stage(pixels)
        np.testing.assert_allclose(level[..., 2], image.resize((96, 96), method), atol=1e-4)


def test_a_photo_is_shrunk_before_it_waits_for_its_batch():
    saved()
    staged = features(scales=2).stage(np.zeros((1500, 1500, 3), np.uint8))
    assert [level.shape for level in staged] == [(160, 160, 3), (128, 128, 3)]


def test_the_vectors_keep_their_bits_on_other_threads_and_from_a_later_shard():
    saved()
    encoder = encoder_of(features(max_pixels=96**2))
    images = [np.asarray(stripes(0.3, n, (64, 64 + 60 * (n % 5 == 0)))) for n in range(40)]
    torch.set_num_threads(1)
    whole = list(encode_images([encoder], images, for_shards=True))
    _, second, _ = shards._cut(np.arange(40), shards.Layout(40, 1, np.float32, rows=19))
    torch.set_num_threads(2)
    resumed = list(encode_images([encoder], images[second.start :], for_shards=True))
    np.testing.assert_array_equal(resumed, whole[second.start :])


def test_a_network_that_needs_coarser_multiples_sees_its_own_size():
    saved("halonet26t")
    descriptor = features("halonet26t", max_pixels=100_352)
    assert descriptor.spec()["fixed_size"] == [256, 256]
    assert descriptor(np.zeros((288, 352, 3), np.uint8))[0].shape == (64, 2048)
    with pytest.raises(fvsvm.FvsvmError, match=r"halonet26t.* cannot take an image of 320×224"):
        NetworkFeatures(descriptor.network, **descriptor.spec() | {"fixed_size": None})


@pytest.mark.parametrize("preset", ["cnn", "fv_cnn"])
def test_the_model_holds_the_network(preset, photos, tmp_path):
    saved()
    local = "features.network=test_resnet", "features.weights=net.safetensors"
    train(photos, "run", "cache", f"features={preset}", "features.max_pixels=9216", *local)
    (tmp_path / "net.safetensors").unlink()
    assert run("predict", "model=run", f"input={photos}/down/0.png").status == 0
    drawn = run("predict", "model=run", f"input={photos}/down/0.png", "heat_maps=maps")
    assert ("Heat maps are in" if preset == "fv_cnn" else "features=fv_cnn") in drawn.err
    row = (tmp_path / "run/predictions.csv").read_text().splitlines()[-1].split(",")
    assert fvsvm.load("run").decision_function(row[0]).max() == pytest.approx(float(row[4]), 1e-3)


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("no_such_net", None, "timm.list_models"),
        ("someone/test_resnet", None, "hf-hub:<owner>/<model>"),
        ("local-dir:test_resnet", None, "timm.list_models"),
        ("test_resnet", "absent.pth", "no file at absent.pth"),
        ("test_resnet", "text.pth", "damaged, or holds more than weights"),
        ("test_resnet", "whole.pth", "damaged, or holds more than weights"),
        ("test_convnext", "net.safetensors", "does not fit"),
        ("test_resnet", "other.pth", "does not fit"),
        ("test_resnet", "nan.pth", "gives NaN"),
    ],
)
def test_a_bad_network_names_the_cure(name, file, message, tmp_path):
    torch.save(saved(), "whole.pth")
    torch.save({"other": torch.zeros(1)}, "other.pth")
    torch.save({key: value * torch.nan for key, value in saved().state_dict().items()}, "nan.pth")
    (tmp_path / "text.pth").write_text("weights")
    with pytest.raises(fvsvm.FvsvmError, match=message):
        features(name, file)


@pytest.mark.parametrize(
    ("entry", "prefix"),
    [("model", "module."), ("state_dict", "model."), ("state_dict", "net.backbone._orig_mod.")],
)
def test_a_training_checkpoint_gives_the_same_network(entry, prefix):
    state = {prefix + key: value for key, value in saved().state_dict().items()}
    torch.save({entry: state | {"loss.weight": torch.ones(2)}, "epoch": 3}, "checkpoint.pth")
    torch.testing.assert_close(features(file="checkpoint.pth")(PIXELS), features()(PIXELS))


def test_a_checkpoint_gives_its_plain_weights_and_not_their_moving_average():
    state = saved().state_dict()
    average = {key: value * 0 for key, value in state.items()}
    torch.save({"state_dict": state, "state_dict_ema": average}, "checkpoint.pth")
    torch.testing.assert_close(features(file="checkpoint.pth")(PIXELS), features()(PIXELS))


def test_nothing_in_a_checkpoint_is_executed(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    torch.save({"state_dict": saved().state_dict(), "extra": MakesFolder()}, "checkpoint.pth")
    with pytest.raises(fvsvm.FvsvmError, match="holds more than weights"):
        features(file="checkpoint.pth")
    assert not (tmp_path / "executed").exists()


def test_a_checkpoint_of_two_networks_is_refused():
    own = saved().state_dict().items()
    torch.save({f"{net}.{k}": v for net in ("student", "teacher") for k, v in own}, "two.pth")
    with pytest.raises(fvsvm.FvsvmError, match=r"several networks, under student\., teacher\."):
        features(file="two.pth")


def test_a_model_file_cannot_name_a_download():
    with pytest.raises(fvsvm.FvsvmError, match="has no network"):
        NetworkFeatures.restore({}, architecture="hf-hub:someone/test_resnet")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    result = run("train", "features=cnn", "cache_dir=cache")
    assert (result.status, len(result.err.splitlines())) == (1, 1)
    assert "pip install timm" in result.err


@pytest.mark.parametrize("name", ["test_vit", "test_resnet"])
def test_a_network_takes_the_input_size_that_it_is_given_and_is_saved_with_it(name):
    network = saved(name)
    descriptor = features(name, coder="mean", input_size=96)
    if name == "test_vit":
        network.set_input_size((96, 96))
    pixels, config = PIXELS[:96, :96], network.pretrained_cfg
    image = (torch.tensor(pixels) / 255 - torch.tensor(config["mean"])) / torch.tensor(
        config["std"]
    )
    found = network.forward_features(image.permute(2, 0, 1)[None])
    restored = NetworkFeatures.restore(descriptor.state_dict(), **descriptor.spec())
    for each in (descriptor, restored):
        torch.testing.assert_close(each(pixels)[0], network.forward_head(found, pre_logits=True))


def test_a_saved_network_is_built_by_its_tag(monkeypatch):
    saved()
    descriptor, asked, create = features("test_resnet.r160_in1k"), [], timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda n, **k: asked.append(n) or create(n, **k))
    for spec in (descriptor.spec(), descriptor.spec() | {"architecture": "test_resnet"}):
        restored = NetworkFeatures.restore(descriptor.state_dict(), **spec)
        torch.testing.assert_close(restored(PIXELS)[0], descriptor(PIXELS)[0])
    assert (asked[0], asked[-1]) == ("test_resnet.r160_in1k", "test_resnet")


def test_the_weights_of_a_deeper_network_are_refused():
    save_file(timm.create_model("test_vit", depth=7).state_dict(), "net.safetensors")
    with pytest.raises(fvsvm.FvsvmError, match=r"has layers that test_vit.* lacks \(blocks\.6"):
        features("test_vit")
