"""What holds for every module: gradients, state dicts, copies, precision, compiling and errors."""

import copy
import pickle
from functools import cache, partial

import pytest
import torch
from torch.autograd import gradcheck
from torch.func import functional_call
from torch.testing import assert_close

from fvsvm import FvsvmError, nn
from fvsvm.nn.gaussians import Gaussians
from tests.runtime.programs import output_of

K, D = 3, 4


def draw(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


X, IMAGES = draw(2, 150, D) + draw(2, 150, 1, seed=1).sign(), draw(2, 3, 13, 14).sigmoid()
MASK, POSITIONS = draw(2, 150) > -1, draw(150, 2).sigmoid()
SCORES, LABELS, COSTS = draw(6, 5), torch.tensor([0, 1, 2, 3, 4, 0]), draw(5, 5).abs().triu(1)


def mixture():
    return nn.GaussianMixture(K, D)


# A fresh module, and its arguments.
MODULES = {
    "sift": (lambda: nn.DenseSIFT(2, 3, 2), (IMAGES,)),
    "pca": (lambda: nn.PCA(3, D), (X,)),
    "whitening": (lambda: nn.PCA(3, D, whiten=True), (X, POSITIONS)),
    "gmm": (mixture, (X[0],)),
    "fisher": (lambda: nn.FisherVector(mixture()), (X, MASK)),
    "regions": (
        lambda: nn.FisherVector(
            mixture(), 0.7, regions=["1x1", "2x1"], gradients=["weight", "mean"], intra=True
        ),
        (X, MASK, POSITIONS),
    ),
    "vlad": (lambda: nn.VLAD(mixture(), intra=True), (X, MASK)),
    "hard vlad": (lambda: nn.VLAD(mixture(), assignment="hard"), (X, MASK)),
    "pq": (lambda: nn.ProductQuantizer(D, 4), (X + 0.1,)),
    "ovr": (lambda: nn.OneVsRestLoss(2, counts=[5, 1, 2, 9, 3]), (SCORES, LABELS)),
    "mul": (lambda: nn.MulticlassLoss(COSTS), (SCORES, LABELS)),
    "rnk": (nn.RankingLoss, (SCORES, LABELS)),
    "war": (lambda: nn.WeightedRankingLoss().eval(), (SCORES, LABELS)),
}
CODERS = "fisher", "regions", "vlad", "hard vlad"
each_module = pytest.mark.parametrize("name", MODULES)


@cache
def _fitted(name):
    module = MODULES[name][0]()
    for part in module.modules():
        if hasattr(part, "fit"):
            part.fit(X)
    return module


def fitted(name, dtype=torch.float32, device="cpu"):
    """A module of the test's own, and its arguments."""
    given = [t.to(device, dtype if t.is_floating_point() else None) for t in MODULES[name][1]]
    return copy.deepcopy(_fitted(name)).to(device, dtype), [each.clone() for each in given]


def first(output):
    return output[0] if isinstance(output, tuple) else output


@pytest.mark.parametrize("name", sorted({*MODULES} - {"pq"}))
def test_the_gradients_by_the_input_and_the_parameters_are_right(name):
    module, (x, *rest) = fitted(name, torch.float64)
    parameters = dict(module.named_parameters())

    def call(x, *values):
        return first(
            functional_call(module, dict(zip(parameters, values, strict=True)), (x, *rest))
        )

    assert gradcheck(call, (x.requires_grad_(), *parameters.values()), fast_mode=True)


@each_module
def test_a_kernel_float32_and_every_device_give_the_values_of_the_definition(name, device):
    module, (x, *rest) = fitted(name, torch.float64)
    expected = first(module(x.requires_grad_(), *rest)).float()
    module, given = fitted(name, device=device)
    with torch.inference_mode():
        assert_close(first(module(*given)).cpu(), expected, rtol=1e-4, atol=2e-4)


@each_module
def test_a_state_dict_a_copy_and_a_pickle_give_the_same_bits(name):
    module, given = fitted(name)
    with torch.no_grad():
        for each in module.parameters():
            each += draw(*each.shape) / 10
        expected = module(*given)
        (fresh := MODULES[name][0]()).load_state_dict(module.state_dict())
        for other in (fresh, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
            assert_close(other(*given), expected, rtol=0, atol=0)


@each_module
def test_a_module_built_on_the_meta_device_is_whole_once_it_is_loaded(name):
    module, given = fitted(name)
    with torch.device("meta"):
        fresh = MODULES[name][0]()
    for each in fresh.to_empty(device="cpu").buffers():
        each.fill_(7)
    fresh.load_state_dict(module.state_dict())
    assert_close(fresh(*given), module(*given), rtol=0, atol=0)


def test_whole_numbers_may_be_of_any_width():
    pq, counts, costs = _fitted("pq"), torch.tensor([5, 1, 2, 9, 3]), (3 * COSTS).long()
    assert torch.equal(pq.decode(pq.encode(X).to(torch.uint16)), pq(X))
    for loss, table in (partial(nn.OneVsRestLoss, 2), counts), (nn.RankingLoss, costs):
        assert loss(table.to(torch.uint32))(SCORES, LABELS) == loss(table)(SCORES, LABELS)


def test_the_positions_of_padding_may_hold_anything():
    padded = POSITIONS.where(MASK[..., None], torch.nan)
    assert torch.equal(_call("regions", X, MASK, padded), _call("regions", X, MASK, POSITIONS))


@each_module
@pytest.mark.parametrize("gradient", [False, True])
def test_autocast_and_half_precision_input_cost_no_precision(name, gradient, device):
    module, (x, *rest) = fitted(name, device=device)
    x = x.bfloat16().requires_grad_(gradient)
    with torch.set_grad_enabled(gradient):
        with torch.autocast(device.type, torch.bfloat16):
            found = copy.deepcopy(module)(x, *rest)
        assert_close(found, module(x.float(), *rest), rtol=0, atol=0)


@pytest.mark.slow
@each_module
@pytest.mark.parametrize("gradient", [False, True])
def test_the_compiler_traces_a_module_as_one_graph(name, gradient):
    module, (x, *rest) = fitted(name)
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend="eager")
    with torch.set_grad_enabled(gradient):
        found, expected = (first(f(x.requires_grad_(gradient), *rest)) for f in (compiled, module))
    assert_close(found, expected, rtol=1e-4, atol=2e-4)
    if expected.requires_grad:
        slopes = (torch.autograd.grad(y, x, draw(*y.shape).to(y)) for y in (found, expected))
        assert_close(*slopes, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_a_compiled_fisher_layer_trains_under_autocast():
    module, (x, *rest) = fitted("fisher")
    with torch.autocast("cpu", torch.bfloat16):
        found = torch.compile(module, fullgraph=True, backend="aot_eager")(x, *rest)
    expected = module(x, *rest)
    assert_close(found, expected, rtol=1e-4, atol=2e-4)
    slopes = (torch.autograd.grad(y, module.gmm.means, draw(*y.shape)) for y in (found, expected))
    assert_close(*slopes, rtol=1e-2, atol=1e-2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sift", "pca", "whitening", "gmm", *CODERS])
def test_autocast_costs_a_compiled_gradient_no_precision(name):
    module, (x, *rest) = fitted(name)
    torch.compiler.reset()
    with torch.autocast("cpu", torch.bfloat16):
        found = torch.compile(module, fullgraph=True, backend="aot_eager")(
            x.requires_grad_(), *rest
        )
    inputs = x, *module.parameters()
    slopes = (
        torch.autograd.grad(y, inputs, draw(*y.shape), materialize_grads=True)
        for y in (first(found), first(module(x, *rest)))
    )
    assert_close(*slopes, rtol=1e-4, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("transform", [torch.vmap, torch.func.grad])
def test_a_compiled_transform_keeps_the_mixtures_gradient(transform):
    gmm, (x,) = fitted("gmm")
    function = transform(lambda each: gmm(each).sum())
    torch.compiler.reset()
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    slopes = (torch.autograd.grad(f(x).square().sum(), gmm.means) for f in (compiled, function))
    assert_close(*slopes)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fisher", "vlad"])
def test_forward_mode_compiles(name):
    module, (x, *_) = fitted(name)
    function = partial(torch.func.jvp, module, (x,), (draw(*x.shape),))
    torch.compiler.reset()
    compiled = torch.compile(lambda: function(), fullgraph=True, backend="aot_eager")
    assert_close(compiled(), function())


@pytest.mark.parametrize("name", ["sift", "pca", "fisher"])
def test_vmap_and_forward_mode_pass_the_kernels_by(name):
    module, (x, *_) = fitted(name)
    module.requires_grad_(False)
    mapped = torch.vmap(lambda one: first(module(one[None]))[0])(x)
    assert_close(mapped, first(module(x)), rtol=1e-4, atol=2e-4)
    if name != "sift":  # torch's resizing has no forward mode
        with torch.autograd.forward_ad.dual_level():
            dual = module(torch.autograd.forward_ad.make_dual(x, draw(*x.shape)))
            assert torch.autograd.forward_ad.unpack_dual(dual).tangent.any()


@pytest.mark.parametrize("name", ["sift", "pca", "whitening", "pq", *CODERS])
def test_a_batch_of_no_samples_gives_no_rows(name, device):
    module, (x, *rest) = fitted(name, device=device)
    shape = first(module(x, *rest)).shape[1:]
    rest = [each[:0] if len(each) == len(x) else each for each in rest]
    with torch.no_grad():
        assert first(module(x[:0], *rest)).shape == (0, *shape)


@pytest.mark.parametrize("name", CODERS)
@pytest.mark.parametrize("gradient", [False, True])
@pytest.mark.parametrize("power", [0.1, 0.5, 1])
def test_padding_may_hold_anything_and_an_empty_bag_is_zeros(name, gradient, power, device):
    coder, (x, mask, *rest) = fitted(name, device=device)
    coder.power, mask[1] = power, False
    with torch.no_grad():
        coder.gmm.means[0] += 20  # a Gaussian that gets nothing
    x[~mask], x[1, :9] = torch.nan, torch.inf
    with torch.set_grad_enabled(gradient):
        found = coder(x.requires_grad_(), mask, *rest)
        alone = coder(x[:1, mask[0]], None, *(each[mask[0]] for each in rest))
        empty = coder(x[:, :0], None, *(each[:0] for each in rest))
    assert_close(found[:1], alone, rtol=1e-3, atol=1e-4)
    assert (found[1].any().item(), empty.any().item(), empty.shape) == (False, False, found.shape)
    if gradient:
        (1e6 * (found + empty) * draw(*found.shape).to(device)).sum().backward()
        slopes = [each.grad for each in (x, *coder.parameters()) if each.grad is not None]
        assert all(each.isfinite().all() for each in slopes)
        assert (x.grad.any(2) <= mask).all()
        assert x.grad.any()
        assert coder.gmm.means.grad.any()


@pytest.mark.parametrize("name", CODERS)
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_descriptor_that_is_not_finite_shows_in_its_own_vector(name, value, device):
    coder, (x, _, *rest) = fitted(name, device=device)
    x[0, 70, 1] = value
    with torch.no_grad():
        assert coder(x, None, *rest).isfinite().all(1).tolist() == [False, True]


@pytest.mark.parametrize("name", ["gmm", "fisher", "vlad"])
@pytest.mark.parametrize("gradient", [False, True])
def test_float32_holds_descriptors_far_from_the_origin(name, gradient):
    x = (X * 256).round() / 256  # which float32 holds beside the offset too
    near = _fitted("gmm")
    parts = near.weights, (near.means * 256).round() / 256, near.variances
    found = []
    for offset in (0, torch.tensor([1e4, 0, -3e3, 50])):
        gmm = nn.GaussianMixture.from_parameters(parts[0], parts[1] + offset, parts[2])
        module = {"gmm": gmm, "fisher": nn.FisherVector(gmm, 1), "vlad": nn.VLAD(gmm, 1)}[name]
        found.append(module.requires_grad_(gradient)(x + offset))
    assert_close(*found, rtol=1e-4, atol=1e-4)


def _step(module):
    optimizer = torch.optim.SGD(module.parameters(), lr=0.1, fused=True)
    module(X).sum().backward()
    optimizer.step()


CHANGES = {
    "step": _step,
    "load": lambda module: module.load_state_dict(
        {key: 1.1 * value for key, value in module.state_dict().items()}
    ),
    "fit": lambda module: getattr(module, "gmm", module).fit(1.5 * X + 1),
    "cast": lambda module: module.bfloat16().float(),
    "write": lambda module: [each.data.mul_(1.1) for each in module.state_dict().values()],
}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        (n, c)
        for n in ("fisher", "whitening", "pq")
        for c in CHANGES
        if n == "fisher" or c != "step"
    ],
)
def test_the_kernels_follow_every_change(name, change):
    module, given = fitted(name)
    with torch.no_grad():
        before = module(*given)
    CHANGES[change](module)
    (fresh := MODULES[name][0]()).load_state_dict(module.state_dict())
    with torch.no_grad():
        assert torch.equal(module(*given), fresh(*given))
        assert not torch.equal(module(*given), before)


def test_without_a_gradient_a_cpu_runs_the_kernels_and_lays_the_mixture_out_once(monkeypatch):
    (sift, (images,)), (fisher, given) = fitted("sift"), fitted("fisher")
    monkeypatch.setattr(nn.DenseSIFT, "describe", None)
    monkeypatch.setattr(Gaussians, "dense_statistics", None)
    assert sift(images)[0].shape == (2, 13, 128)
    with torch.no_grad():
        expected = fisher(*given)
    monkeypatch.setattr(Gaussians, "__init__", None)
    assert torch.equal(fisher.requires_grad_(False)(*given), expected)


@pytest.mark.parametrize("name", ["sift", "whitening", "fisher", "pq"])
def test_the_threads_change_no_bit(name, monkeypatch):
    monkeypatch.setattr("fvsvm.runtime.threads._THREAD_WORK", 1)
    module, given = fitted(name)
    found = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        found.append(module.requires_grad_(False)(*given))
    assert_close(*found, rtol=0, atol=0)


def test_building_and_fitting_leave_the_global_generator_alone():
    before = torch.get_rng_state()
    nn.FisherVector(mixture().fit(X))(nn.PCA(D, D).fit(X)(X))
    nn.DenseSIFT(2)(IMAGES.double())
    assert torch.equal(torch.get_rng_state(), before)


def _call(name, *given):
    return _fitted(name)(*given)


def _with_mixture(gmm):
    coder = nn.FisherVector(mixture())
    coder.gmm = gmm
    return coder


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: nn.DenseSIFT(stride=0), "stride=0"),
        (lambda: nn.DenseSIFT(window="flat"), "window=flat"),
        (lambda: _call("sift", IMAGES[0]), r"\(N, 3, H, W\), not \(3, 13, 14\)"),
        (lambda: _call("sift", IMAGES[:, :2]), r"not \(2, 2, 13, 14\)"),
        (lambda: _call("sift", IMAGES.numpy()), "images must be a tensor.* not a ndarray"),
        (lambda: _call("sift", IMAGES.byte()), "floating-point numbers, not torch.uint8"),
        (lambda: _call("sift", IMAGES / 0), "NaN or infinity in images"),
        (lambda: nn.DenseSIFT()(IMAGES), r"\(2, 3, 13, 14\) hold no patch of 24"),
        (lambda: nn.PCA(128, 64), "components=128.* dimension=64"),
        (lambda: nn.PCA(2, D)(X), "PCA is not fitted"),
        (lambda: _call("pca", X, POSITIONS[1:]), r"positions .* not \(149, 2\)"),
        (lambda: nn.GaussianMixture(2.5, D), "components=2.5"),
        (lambda: mixture().fit(X[..., 1:]), r"T, 4\), not \(2, 150, 3\)"),
        (lambda: mixture().fit(X / 0), "NaN or infinity in x"),
        (lambda: mixture().fit("rows"), "x must be an array"),
        (lambda: mixture().fit(X, iterations=0), "iterations=0"),
        (lambda: mixture().posteriors(X.mT), r"not \(2, 4, 150\)"),
        (lambda: mixture()(X.to("meta")), "device of x is meta"),
        (lambda: mixture().from_parameters([0.5, 0.6], X[0, :2], X[0, :2].abs()), "sum to 1"),
        (lambda: mixture().from_parameters([0.5, 0.5], X[0, :2], 0 * X[0, :2]), "variances must"),
        (lambda: nn.FisherVector(nn.DenseSIFT()), "gmm=.*DenseSIFT"),
        (lambda: nn.FisherVector(mixture(), power=2), "power=2"),
        (lambda: nn.FisherVector(mixture(), gradients=["sigma"]), "gradients="),
        (lambda: nn.VLAD(mixture(), regions=["9x9"]), "^regions="),
        (lambda: nn.VLAD(mixture(), assignment="firm"), "assignment=firm"),
        (lambda: _call("fisher", X[0]), r"\(N, T, 4\), not \(150, 4\)"),
        (lambda: _call("fisher", (X, POSITIONS)), "descriptors .* not a tuple"),
        (lambda: _call("fisher", X, POSITIONS), r"mask .* \(2, 150\), not \(150, 2\)"),
        (lambda: _call("fisher", X, MASK.float()), "mask must hold booleans"),
        (lambda: _call("regions", X), "pass positions="),
        (lambda: _call("regions", X, MASK, POSITIONS + 30), "from 0 to 1, and one is 30"),
        (lambda: _call("regions", X, MASK, POSITIONS * torch.nan), "one is nan"),
        (lambda: _with_mixture(nn.GaussianMixture(2, D))(X), r"\(3, 4\), .* \(2, 4\)"),
        (lambda: nn.VLAD(mixture(), l2="no"), "l2='no'"),
        (lambda: nn.FisherVector(mixture(), intra="no"), "intra='no'"),
        (lambda: nn.PCA(2, D, "no"), "whiten='no'"),
        (lambda: mixture().fit(X, seed=2**64), "seed=.* below"),
        (lambda: mixture().fit(X, floor=0), "floor=0"),
        (lambda: nn.OneVsRestLoss(2, counts=[0.3, 0.7]), "counts must be whole numbers"),
        (lambda: _fitted("pq").decode(torch.tensor([[-1]])), "from 0 to 255"),
        (lambda: nn.ProductQuantizer(20), "group=8.* dimension=20"),
        (lambda: nn.ProductQuantizer(D, 2).fit(X[0]), r"\(150, 4\).* 256 rows"),
        (lambda: nn.ProductQuantizer(D, 2).encode(X), "ProductQuantizer is not fitted"),
        (lambda: _call("pq", X / 0), "NaN or infinity"),
        (lambda: _fitted("pq").decode(torch.tensor([[256]])), "from 0 to 255"),
        (lambda: _fitted("pq").decode(MASK.byte()), r"not \(2, 150\)"),
        (lambda: nn.OneVsRestLoss("auto"), "beta='auto'"),
        (lambda: nn.RankingLoss(COSTS[1:]), r"costs .* not \(4, 5\)"),
        (lambda: nn.RankingLoss(COSTS + 1), "diagonal"),
        (lambda: nn.RankingLoss(-COSTS), "costs must not be negative"),
        (lambda: _call("mul", SCORES[:, 1:], LABELS), "4 classes, and costs has 5"),
        (lambda: _call("rnk", SCORES[0], LABELS), r"scores .* not \(5,\)"),
        (lambda: _call("rnk", SCORES[:, :1], LABELS), "two classes"),
        (lambda: _call("war", SCORES, LABELS[1:]), r"labels .* \(6,\), not \(5,\)"),
        (lambda: _call("ovr", SCORES, LABELS - 1), "from 0 to 4"),
        (lambda: _call("ovr", SCORES, LABELS.float()), "whole numbers"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(FvsvmError, match=message):
        mistake()


IMPORTS = """
import sys
import fvsvm
print("torch" in sys.modules)
from fvsvm.nn import *
print(fvsvm.nn.VLAD is VLAD, *{"hydra", "lightning", "numba", "sklearn"} & sys.modules.keys())
"""


@pytest.mark.slow
def test_importing_loads_torch_only_on_demand_and_never_hydra_or_lightning():
    assert output_of(IMPORTS) == "False\nTrue\n"
