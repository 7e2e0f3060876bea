"""Tiny random networks, from local files."""

import sys

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

import fvsvm
from fvsvm.features._cnn import NetworkFeatures
from fvsvm.features._settings import FeatureSettings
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
        ("hf-hub:someone/test_resnet", None, "timm.list_models"),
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


def test_a_training_checkpoint_gives_the_same_network():
    state = {f"module.{key}": value for key, value in saved().state_dict().items()}
    torch.save({"model": state, "epoch": 3}, "checkpoint.pth")
    torch.testing.assert_close(features(file="checkpoint.pth")(PIXELS), features()(PIXELS))


def test_a_model_file_cannot_name_a_download():
    with pytest.raises(fvsvm.FvsvmError, match="has no network"):
        NetworkFeatures.restore({}, architecture="hf-hub:someone/test_resnet")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    result = run("train", "features=cnn", "cache_dir=cache")
    assert (result.status, len(result.err.splitlines())) == (1, 1)
    assert "pip install timm" in result.err
