"""A user's module or function as the features: its vectors, and what is refused."""

import copy
import functools
import re
import sys
import threading
import time
import warnings

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torchvision.transforms import Normalize, RandomHorizontalFlip

import fvsvm
from fvsvm.features.presets import parse_preset
from tests.conftest import stripes
from tests.networks import IMAGES, Net, encoder, planes, train_further

GLOBAL = Net()


def vectors(network, **keys):
    return encoder(network, **keys).transform(IMAGES)


def expected(network):
    return copy.deepcopy(network).float().eval()(planes()).detach().numpy()


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-5)


@pytest.mark.parametrize("output", ["embedding", "tokens", "map"])
def test_the_vector_is_the_embedding_or_the_mean_of_the_rest(output, device, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    fitted = encoder(Net(output)).set_params(device=device)
    assert_close(fitted.transform(IMAGES), expected(Net()))


def test_alone_it_sees_images_of_any_shape_in_0_to_1_and_gives_unit_vectors():
    def extent(images):
        low, high = images.flatten(1).aminmax(dim=1)
        return torch.stack([low, high, high * images.shape[3] / images.shape[2]], 1)

    edge = np.repeat([[0, 255]], 30, 1).repeat(15, 0).astype(np.uint8)  # which a cubic overshoots
    (found,) = fvsvm.ImageEncoder(extent).fit_transform([edge])
    assert_close(found, np.array([0, 1, 448 / 128]) / np.hypot(1, 448 / 128))


def test_the_regions_of_a_map_are_where_they_lie_in_the_image():
    halves = expected(Net("map")).reshape(12, 8, 2, -1).mean(3).transpose(0, 2, 1)
    assert_close(vectors(Net("map"), regions="2x1"), halves.reshape(12, -1))


@pytest.mark.parametrize(("coder", "width"), [("fisher", 32), ("vlad", 16), ("bov", 2)])
def test_any_coder_pools_tokens_as_it_does_their_map(coder, width):
    found = vectors(Net("tokens"), coder=coder, gaussians=2)
    assert found.shape == (12, width)
    assert_close(found, vectors(Net("map"), coder=coder, gaussians=2))


def test_a_coder_takes_an_embedding_with_a_warning(caplog):
    assert vectors(Net(), coder="vlad", gaussians=2).shape == (12, 16)
    assert "little to pool" in caplog.text


def test_a_coder_brings_the_preset_for_local_features():
    network = Net()
    assert (parse_preset(network).coder, parse_preset(network).power) == ("mean", 1)
    local = parse_preset(fvsvm.ImageEncoder(network).set_params(features__coder="vlad").features)
    assert (local.coder, local.power, local.gaussians) == ("vlad", 0.5, 16)
    assert local.network.function is network
    assert parse_preset(network.embed) == parse_preset(network.embed) != parse_preset(Net().embed)


@pytest.mark.parametrize("output", ["embedding", "tokens"])
@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"regions": "2x2"}, "regions"),
        ({"coder": "fisher", "position": True}, "position"),
        ({"tile": 32}, "pooling"),
    ],
)
def test_only_a_map_has_places(output, keys, named):
    with pytest.raises(
        fvsvm.FvsvmError, match=rf"features\.{named}=.*no place is known for its {output}"
    ):
        encoder(Net(output), **keys)


def global_function(images):
    return GLOBAL(images)


@torch.no_grad()
def decorated(images, network=GLOBAL):
    return network(images)


def quietly(make):
    def made(network):
        with warnings.catch_warnings(action="ignore"):  # torch has deprecated these
            return make(network)

    return made


def with_hook(network):
    """The usual way to read a layer: a hook that writes to a dictionary."""
    seen = {}
    network.body.register_forward_hook(lambda _, given, found: seen.update(maps=found))

    def embed(images):
        network(images)
        time.sleep(0.005)  # in which another thread may run it
        return seen["maps"].abs().mean((2, 3))

    return embed


def flattening(network):
    return lambda x: network.body(x - 0.5).abs().view(len(x) * 8, -1).mean(1).view(-1, 8)


def slow(form):
    return pytest.param(form, marks=pytest.mark.slow)


FORMS = {
    "module": lambda network: network,
    "closure": lambda network: lambda images: network(images),
    "method": lambda network: network.embed,
    "partial": lambda network: functools.partial(Net.embed, network),
    "global": lambda network: global_function,
    "decorated": lambda network: decorated,
    "hook": with_hook,
    "view": flattening,
    "numpy": lambda network: lambda images: network(images).numpy().astype(float),
    "lock": lambda network: lambda images, lock=threading.Lock(): lock and network(images),  # noqa: B008
    "scripted": quietly(lambda network: torch.jit.trace(network.eval(), planes())),
    "fx": torch.fx.symbolic_trace,
    "compiled": torch.compile,
    "compiled function": lambda network: torch.compile(lambda images: network(images)),
}


@pytest.mark.parametrize("form", [slow(name) if "compiled" in name else name for name in FORMS])
def test_the_users_network_and_the_fitted_encoder_leave_each_other_alone(form, monkeypatch):
    network = Net()
    monkeypatch.setitem(globals(), "GLOBAL", network)
    monkeypatch.setattr(decorated.__wrapped__, "__defaults__", (network,))
    given = FORMS[form](network)

    def state():
        modes = [(each.training, len(each._forward_hooks)) for each in network.modules()]
        tensors = network.state_dict(keep_vars=True).values()
        return modes, [(t.tolist(), t.stride(), t.requires_grad, t.data_ptr()) for t in tensors]

    before, fitted = state(), encoder(given)
    found = fitted.transform(IMAGES)
    assert state() == before
    assert_close(found, expected(Net()))
    train_further(network)
    assert np.array_equal(fitted.transform(IMAGES), found)
    assert not np.allclose(vectors(given), found, atol=1e-3)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_a_scripted_module_is_put_in_evaluation_mode():
    scripted = torch.jit.script(Net().double())
    assert_close(vectors(scripted), expected(Net()))
    assert scripted.training
    assert next(scripted.parameters()).dtype == torch.float64


def test_threads_do_not_share_what_a_network_stores():
    fitted = encoder(with_hook(Net()))
    torch.set_num_threads(4)
    assert_close(fitted.transform(IMAGES), expected(Net()))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_weights_of_any_precision_run_in_float32_unless_the_network_casts(dtype):
    network = Net().to(dtype)
    assert_close(vectors(network), expected(network))
    found = vectors(lambda images: network(images.to(dtype)))
    np.testing.assert_allclose(found, expected(network), atol=0.01)
    assert next(network.parameters()).dtype == dtype


def timm_model(name):
    torch.manual_seed(0)
    return timm.create_model(name, num_classes=0)


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_timm_model_is_normalised_once_whether_bare_or_not(name, caplog):
    model, photos = timm_model(name), [stripes(0.3, number, (90, 130)) for number in range(3)]
    save_file(model.state_dict(), "net.safetensors")

    def encoded(network, **keys):
        keys |= {"preset": "cnn", "network": network, "max_pixels": 128**2}
        return fvsvm.ImageEncoder(keys).fit_transform(photos)

    wanted = encoded(name, weights="net.safetensors")
    normalize = Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    assert_close(encoded(model), wanted)
    assert_close(encoded(nn.Sequential(normalize, model)), wanted)
    assert not caplog.text
    assert not np.allclose(encoded(lambda images: model(images)), wanted, atol=1e-3)
    assert "normalise them first" in caplog.text


def test_a_timm_models_method_is_normalised_too():
    model = timm_model("test_resnet")
    assert_close(vectors(model.forward_features), vectors(model))


class UsesGlobal(nn.Module):
    def forward(self, images):
        return GLOBAL(images)


def test_weights_that_cannot_be_copied_are_refused_before_they_run():
    with pytest.raises(fvsvm.FvsvmError, match="make their module an attribute"):
        encoder(UsesGlobal())
    assert GLOBAL.body[1].num_batches_tracked == 0


def pooled(images):
    return images.mean((2, 3))


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (Net, "use an instance, as in Net()"),
        ({"network": 3}, "features.network=3"),
        ({"network": pooled, "preset": "fv_small"}, "features.network=pooled is not possible"),
        ({"network": pooled, "preset": "dinov2"}, "features.tokens"),
        ({"network": pooled, "weights": "net.pt"}, "features.weights"),
        (lambda x: (pooled(x), x), "gives a tuple"),
        (lambda x: {"out": pooled(x)}, "gives a dict"),
        (lambda x: None, "gives a NoneType"),
        (lambda x: pooled(x) / 0, "NaN or infinity"),
        (lambda x: pooled(x)[:1], "shape (1, 3) for images of shape (2, 3, 224, 224)"),
        (lambda x: pooled(x).squeeze(), "shape (3,) for images of shape (1, 3, 224, 224)"),
        (lambda x: pooled(x)[:, :0], "shape (2, 0)"),
        (lambda x: x[:, None], "shape (2, 1, 3, 224, 224)"),
        (lambda x: x[:, 0, 0], "160 features for images of shape (1, 3, 96, 160), and 224"),
        (lambda x: x[:, 0, 0] @ torch.ones(224, 2), '"input_size": 224'),
        (lambda x, y: x, "missing 1 required"),
        (lambda x: pooled(x) + torch.rand(len(x), 3), "from call to call"),
        (lambda x: pooled(RandomHorizontalFlip()(x)[..., :9]), "from call to call"),
        (lambda x: pooled(x) - pooled(x).mean(0), "the rest of the batch"),
        (nn.LazyConv2d(2, 1), "cannot be copied"),
    ],
)
def test_bad_input_is_refused_by_its_shape_or_argument(features, message):
    torch.manual_seed(0)
    with pytest.raises(fvsvm.FvsvmError, match=re.escape(message)):
        fvsvm.ImageEncoder(features).fit(IMAGES)


def test_nan_for_a_later_image_is_refused():
    fitted = encoder(lambda images: pooled(images).log())
    with pytest.raises(fvsvm.FvsvmError, match="NaN or infinity"):
        fitted.transform([IMAGES[0] * np.uint8([1, 1, 0])])
