"""The tokens of tiny random vision transformers."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from timm.models import _registry
from timm.models.vision_transformer import _create_vision_transformer

import fvsvm
from fvsvm.features.descriptors.network import NetworkFeatures
from tests.conftest import stripes, train
from tests.features.test_cnn import features, saved

LOCAL = {"network": "test_vit", "weights": "net.safetensors", "max_pixels": 96**2, "scales": 1}


@pytest.fixture
def _registers(monkeypatch):
    """``test_vit`` becomes like DINOv2 with registers: patches of 14, and four more tokens."""
    shape = {"patch_size": 14, "embed_dim": 32, "depth": 3, "num_heads": 2, "img_size": 154}

    def create(pretrained, **options):
        more = {"reg_tokens": 4, "no_embed_class": True}
        return _create_vision_transformer("test_vit", pretrained, **shape, **more, **options)

    monkeypatch.setitem(_registry._model_entrypoints, "test_vit", create)


@pytest.mark.usefixtures("_registers")
@pytest.mark.parametrize(
    ("tokens", "layer"), [("class", None), ("patches", 2), ("class+patches", 1)]
)
def test_the_tokens_are_those_of_a_network_made_for_the_images_shape(tokens, layer, device):
    network, pixels = saved("test_vit"), np.asarray(stripes(0.3, 0, (98, 182)))
    network.set_input_size((98, 182))
    config = network.pretrained_cfg
    image = torch.tensor((pixels / 255 - config["mean"]) / config["std"]).permute(2, 0, 1)[None]
    ((patches, others),) = network.get_intermediate_layers(
        image.float(), [(layer or 3) - 1], return_prefix_tokens=True, norm=True
    )
    whole, patches = others[0, :1], patches[0]
    both = torch.cat([whole.expand(7 * 13, -1), patches], dim=1)
    expected = {"class": whole, "patches": patches, "class+patches": both}[tokens]

    descriptor = features("test_vit", coder="mean", tokens=tokens, layer=layer, max_pixels=98 * 182)
    restored = NetworkFeatures.restore(descriptor.state_dict(), **descriptor.spec())
    for each in (descriptor, restored):
        found, positions = each.to(device)(pixels)
        torch.testing.assert_close(
            found.cpu(), expected, atol=1e-2 if found.is_cuda else 1e-4, rtol=0
        )
        assert len(each.network.blocks) == (layer or 3)
    if tokens != "class":
        assert positions[14].tolist() == pytest.approx([1.5 / 7, 1.5 / 13])


def test_the_mean_of_max_is_each_values_maximum_and_lies_where_that_does(device):
    saved("test_vit")
    descriptor = features("test_vit", coder="mean", tokens="max+patches").to(device)
    patches, peaks = descriptor(np.asarray(stripes(0.3, 0, (90, 150))))[0].cpu().chunk(2, dim=1)
    torch.testing.assert_close(peaks.mean(0), patches.amax(0))
    assert peaks.nonzero().tolist() == sorted(
        [t, d] for d, t in enumerate(patches.argmax(0).tolist())
    )


@pytest.mark.parametrize(
    ("size", "settings", "count"),
    [
        ((300, 1000), {"max_pixels": 96 * 320}, 6 * 20),
        ((40, 10), {"max_pixels": 256**2}, 32 * 8),
        ((90, 90), {"scales": 2}, 10 * 10 + 7 * 7),
        ((40, 10), {"input_size": 64}, 4 * 4),
        ((40, 10), {"coder": "mean"}, 1),
    ],
)
def test_a_layer_alone_gives_tokens_at_the_images_shape(size, settings, count):
    saved("test_vit")
    pixels = np.zeros((*size, 3), np.uint8)
    assert len(features("test_vit", layer=1, **settings)(pixels)[0]) == count


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("test_resnet", {"layer": 2}, "test_resnet is none: set both to null"),
        ("swin_tiny_patch4_window7_224", {"layer": 2}, "is none: set both to null"),
        ("test_vit", {"layer": 7}, r"features\.layer=7.* 6"),
        ("test_vit", {"layer": 0}, r"features\.layer=0"),
        ("test_vit", {"tokens": "all"}, "class, patches, max"),
        ("test_vit", {"tokens": "class"}, "or other coder"),
        ("test_vit", {"tokens": "patches+max", "coder": "mean", "regions": "2x2"}, "regions"),
        ("test_vit", {"tokens": "patches", "input_size": 100}, "a multiple of 16"),
        ("test_vit2", {"tokens": "class+patches"}, "has no class token"),
        ("test_vit.no_such_tag", {"layer": 2}, "Cannot load"),
        ("no_such_net", {"layer": 2}, "timm.list_models"),
    ],
)
def test_tokens_that_cannot_be_had_are_refused_before_any_download(name, settings, message):
    with pytest.raises(fvsvm.FvsvmError, match=message):
        features(name, None, **settings)


def test_a_spec_has_no_keys_for_what_is_not_used():
    saved("test_vit")
    keys = {"architecture", "mean", "std", "fixed_size", "max_pixels", "scales", "pooled"}
    assert features("test_vit").spec().keys() == keys | {"bicubic"}


@pytest.mark.slow
def test_tokens_and_sift_are_fused_by_the_command(photos):
    saved("test_vit")
    own = LOCAL | {"layer": 2, "coder": "vlad", "pca_dim": 8, "regions": "1x1"}
    settings = [f"features.channels.cnn.{key}={value}" for key, value in own.items()]
    metrics = train(photos, "run", "cache", "features.descriptors=[sift,cnn]", *settings)
    assert [each["name"] for each in metrics["channels"]] == ["sift", "cnn"]
    assert metrics["test"]["top1"] == 1
    Path("net.safetensors").unlink()
    model = fvsvm.load("run")
    assert [each.dimension for each in model.channels] == [2 * 16 * 2 * 4, 8 * 2]
    row = Path("run/predictions.csv").read_text().splitlines()[-1].split(",")
    found = model.explain(row[0])
    assert found.bias + found.parts.sum() == pytest.approx(float(row[4]), abs=1e-3)
    assert (found.boxes[-1] * 6).round(3).tolist() == [5, 5, 6, 6]


def test_each_channel_reads_a_large_photo_at_its_own_size():
    """A JPEG file is decoded at a size that follows from the channel's ``max_pixels``."""
    saved("test_vit")
    paths = [f"{number}.jpg" for number in range(4)]
    for number, path in enumerate(paths):
        stripes(number % 2, number).resize((1400, 900), Image.Resampling.NEAREST).save(path)
    sift = {"preset": "fv_small", "gaussians": 2, "vocabulary_descriptors": 500, "em_iterations": 2}
    sift |= {"max_pixels": 150_000, "stride": 16}
    own = LOCAL | {"tokens": "class+max", "coder": "mean", "regions": ["1x1"]}
    fused = sift | {"descriptors": ["sift", "cnn"], "channels": {"cnn": own}}
    alone = [
        fvsvm.ImageEncoder(each, 0, "cpu").fit_transform(paths)
        for each in (sift, own | {"descriptors": ["cnn"]})
    ]
    svm = fvsvm.SVMClassifier(eta=1, beta=1, max_epochs=2, early_stopping=False)
    fitted = fvsvm.ImageClassifier(fused, svm, random_state=0, device="cpu").fit(paths, [0, 1] * 2)
    np.testing.assert_allclose(fitted.model_.transform(paths), np.hstack(alone), atol=1e-4)
