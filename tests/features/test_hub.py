"""Networks by their ``hf-hub:`` names, from a folder that stands for the hub."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

import fvsvm
from fvsvm.features.descriptors.network import NetworkFeatures
from tests.conftest import train
from tests.features.test_cnn import PIXELS, features

NAME = "hf-hub:someone/net"
COLORS = {"mean": [0.1, 0.2, 0.3], "std": [0.5, 0.6, 0.7]}


@pytest.fixture(autouse=True)
def downloads(monkeypatch):
    """The files that were asked of the hub."""
    asked = []

    def download(repo_id, filename, **_):
        asked.append(filename)
        return str(Path("hub", repo_id, filename).resolve(strict=True))

    monkeypatch.setattr(timm.models._hub, "hf_hub_download", download)
    return asked


def publish(architecture, model_args, **config):
    folder = Path("hub/someone/net")
    folder.mkdir(parents=True)
    config = COLORS | {"input_size": [3, 96, 96], "tag": "own", "num_classes": 1000} | config
    config["classifier"] = timm.get_pretrained_cfg(architecture).classifier
    whole = {"architecture": architecture, "model_args": model_args, "pretrained_cfg": config}
    (folder / "config.json").write_text(json.dumps(whole))
    return folder / "model.safetensors"


@pytest.mark.parametrize(
    ("architecture", "model_args", "settings"),
    [
        ("test_resnet", {}, {}),
        ("test_resnet", {"act_layer": "gelu", "drop_rate": 0.5, "num_classes": 1000}, {}),
        ("test_vit", {"depth": 2, "num_heads": 4}, {}),
        ("test_vit", {"depth": 2, "num_heads": 4}, {"tokens": "class"}),
    ],
)
def test_a_hubs_network_is_timms_and_is_restored_without_the_hub(
    architecture, model_args, settings, downloads
):
    """The activation and the number of heads change the embedding, but no weight's shape."""
    file = publish(architecture, model_args, fixed_input_size=architecture == "test_vit")
    network, pixels = timm.create_model(NAME).eval(), PIXELS[:96, :96]
    save_file({key: value + 0.01 for key, value in network.state_dict().items()}, file)
    network = timm.create_model(NAME, pretrained=True, num_classes=0).eval()
    image = torch.tensor((pixels / 255 - COLORS["mean"]) / COLORS["std"]).permute(2, 0, 1)[None]

    descriptor = features(NAME, None, coder="mean", max_pixels=96**2, **settings)
    downloads.clear()
    spec = json.loads(json.dumps(descriptor.spec()))
    restored = NetworkFeatures.restore(descriptor.state_dict(), **spec)
    assert (downloads, restored.spec()) == ([], descriptor.spec())
    for each in (descriptor, restored):
        torch.testing.assert_close(each(pixels)[0], network(image.float()), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_the_command_takes_a_hubs_name(photos):
    file = publish("test_resnet", {"act_layer": "gelu"})
    save_file(timm.create_model(NAME).state_dict(), file)
    train(photos, "run", "cache", "features=cnn", f"features.network={NAME}")
    shutil.rmtree("hub")
    row = Path("run/predictions.csv").read_text().splitlines()[-1].split(",")
    assert fvsvm.load("run").decision_function(row[0]).max() == pytest.approx(float(row[4]), 1e-3)


def test_local_weights_take_only_the_config_from_the_hub(downloads):
    publish("test_resnet", {}, interpolation="bilinear")
    save_file(timm.create_model("test_resnet").state_dict(), "net.safetensors")
    descriptor = features(NAME)
    assert (descriptor.spec()["mean"], descriptor.bicubic) == (COLORS["mean"], False)
    assert downloads == ["config.json"]


@pytest.mark.parametrize(
    "model_args",
    [
        {"pretrained": True},
        {"checkpoint_path": "weights"},
        {"pretrained_cfg_overlay": {"file": "weights"}},
        {"device": "cpu"},
        {"depth": 10**9},
        {"depths": [1] * 1000},
        {"act_layer": "os.system"},
    ],
)
def test_arguments_that_do_more_than_shape_layers_are_refused(model_args, downloads):
    with pytest.raises(fvsvm.FvsvmError, match="among its model_args"):
        NetworkFeatures.restore({}, architecture="test_vit", model_args=model_args)
    assert downloads == []
    publish("test_vit", model_args)
    with pytest.raises(fvsvm.FvsvmError, match="among its model_args"):
        features(NAME, None)
    assert downloads == ["config.json"]


@pytest.mark.parametrize("name", [NAME, "test_vit.own:net", "local-dir:hub"])
def test_a_saved_name_is_never_a_source(name):
    with pytest.raises(fvsvm.FvsvmError, match="has no network"):
        NetworkFeatures.restore({}, architecture=name, model_args={})


def test_a_repository_without_a_timm_model_is_named():
    with pytest.raises(fvsvm.FvsvmError, match=f"Cannot load {NAME}"):
        features(NAME, None)
    weights = publish("test_resnet", {})
    with pytest.raises(fvsvm.FvsvmError, match=f"Cannot load {NAME}.* features.weights"):
        features(NAME, None)
    weights.with_name("config.json").write_text('{"model_type": "vit"}')
    with pytest.raises(fvsvm.FvsvmError, match="holds a timm model"):
        features(NAME, None)
