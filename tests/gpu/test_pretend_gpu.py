"""The scenarios, and checks of the pretend GPU itself. All of them share one child process."""

import contextlib
import inspect
import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tests.conftest import needs_cuda, needs_pretend_gpu
from tests.gpu import counts, faults, mistakes, pretend, scenarios
from tests.processes import PATIENCE

pytestmark = needs_pretend_gpu


def scenarios_of(module):
    functions = filter(inspect.isfunction, vars(module).values())
    return [f for f in functions if f.__module__ == module.__name__ and f.__name__[0] != "_"]


@pytest.fixture(scope="module")
def in_child():
    """Call a function where the pretend GPU is installed, in the test's own folder."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), pretend.install) as pool:
        child = pool.submit(os.getpid).result(PATIENCE)

        def call(function, *arguments):
            pool.submit(os.chdir, Path.cwd()).result(PATIENCE)
            future = pool.submit(function, *arguments)
            try:
                return future.result(PATIENCE)
            finally:
                if not future.done():  # or leaving the pool would wait for it
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(child, signal.SIGKILL)

        yield call


@pytest.mark.slow
@pytest.mark.parametrize("scenario", scenarios_of(scenarios))
def test_on_a_gpu(in_child, scenario):
    before = in_child(pretend.products)
    in_child(scenario)
    assert in_child(pretend.products) > before, "Nothing was computed on the GPU."


@pytest.mark.slow
@needs_cuda
@pytest.mark.parametrize("scenario", scenarios_of(scenarios))
def test_on_cuda(scenario):
    scenario()


@pytest.mark.slow
@pytest.mark.parametrize("scenario", scenarios_of(faults))
def test_on_a_faulty_gpu(in_child, scenario):
    in_child(scenario)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loss", "decay", "in_a_round", "around_them"),
    [
        ("ovr", 0.0, 5, 50),
        ("ovr", 0.01, 8, 68),
        ("mul", 0.0, 7, 31),
        ("rnk", 0.01, 10, 75),
        ("war", 0.0, 14, 53),
        ("softmax", 0.0, 8, 55),
        ("squared_hinge", 0.01, 10, 78),
    ],
)
def test_a_block_of_exact_steps_waits_once_and_has_few_launches(
    in_child, loss, decay, in_a_round, around_them
):
    blocks = in_child(counts.settled_blocks, loss, decay)
    assert len(blocks) == 10
    for waits, rounds, others, _ in blocks:
        assert waits == 1
        assert len(rounds) <= 20
        assert max(rounds) <= in_a_round
        assert others <= around_them


@pytest.mark.slow
@pytest.mark.parametrize(
    ("codec", "space"),
    [("pq", "resident"), ("pq", "streamed"), ("sq8", "resident")],
)
def test_reading_a_block_waits_for_nothing(in_child, codec, space):
    for waits, _, _, names in in_child(counts.settled_blocks, "ovr", 0.0, codec, space):
        assert waits == 1
        assert names.count("triton::look_up") == (codec == "pq")
        assert not {"aten::embedding", "aten::index_copy_"} & set(names)


@pytest.mark.slow
def test_minibatches_never_wait(in_child):
    blocks = in_child(counts.settled_blocks, "ovr", 0.01, "none", "resident", counts.BLOCK)
    assert [waits for waits, *_ in blocks] == [0] * 10


def waiting_calls(blocks):
    assert len(blocks) >= 10
    return [call.name for calls in blocks for call in calls if call.waits]


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["auto", "ovr", "mul", "rnk", "war", "softmax", "squared_hinge"])
def test_no_loss_waits_in_a_default_pass(in_child, loss):
    selected, blocks = in_child(counts.default_blocks, loss)
    assert selected["batch_size"] > 1
    assert selected["start"] == ("prior" if selected["eta"] else "means")
    assert selected["precondition"] == "whiten"
    assert not waiting_calls(blocks)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "codec", "space", "precondition"),
    [
        ("long", "pq", "resident", "none"),
        ("long", "pq", "streamed", "none"),
        ("long", "sq8", "streamed", "none"),
        ("long", "none", "streamed", "none"),
        ("short", "pq", "resident", "whiten"),
        ("several", "none", "resident", "whiten"),
        ("gram", "none", "resident", "whiten"),
    ],
)
def test_no_kind_of_data_waits_in_a_default_pass(in_child, problem, codec, space, precondition):
    selected, blocks = in_child(counts.default_blocks, "auto", problem, codec, space)
    assert (selected["batch_size"] > 1, selected["precondition"]) == (True, precondition)
    assert not waiting_calls(blocks)
    for calls in blocks:
        assert [call.name for call in calls].count("triton::look_up") == (codec == "pq")


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["auto", "mul", "squared_hinge"])
def test_sampled_classes_wait_for_nothing(in_child, loss):
    selected, blocks = in_child(counts.default_blocks, loss, "many")
    assert selected["start"] == "means"
    assert all("aten::topk" in [call.name for call in calls] for calls in blocks)
    assert not waiting_calls(blocks)


@pytest.mark.slow
def test_a_candidate_that_has_overflowed_is_not_waited_for(in_child):
    blocks = in_child(counts.settled_blocks, "squared_hinge", 0.0, "none", "resident", 1, 1e6)
    assert len(blocks[-1][1]) < 10


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "waits"),
    [
        ("gpu.sum().item()", 1),
        ("gpu.tolist()", 1),
        ("bool(gpu.any())", 1),
        ("gpu[gpu > 1]", 1),
        ("gpu[torch.tensor([0])]", 1),
        ("cpu.cuda()", 1),
        ("cpu.pin_memory().cuda(non_blocking=True) @ gpu", 0),
    ],
)
def test_the_device_counts_the_waits_of_a_gpu(in_child, statement, waits):
    assert in_child(mistakes.waits_of, statement) == waits


@pytest.mark.slow
def test_a_forgotten_device_passes_on_the_cpu_and_fails_on_the_gpu(in_child):
    assert in_child(mistakes.accuracy_with_a_forgotten_device, "cpu") > 0.8
    with pytest.raises(RuntimeError, match=pretend.MIXED):
        in_child(mistakes.accuracy_with_a_forgotten_device, "cuda")
    assert in_child(mistakes.accuracy, "cuda") > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement",
    [
        "gpu + cpu",
        "gpu @ cpu",
        "torch.cat([gpu, cpu])",
        "cpu.sum().add_(gpu.sum())",
        "cpu[gpu.argmax(0)]",
        "gpu[torch.arange(2)] = cpu",
        "gpu.index_select(0, torch.arange(2))",
    ],
)
def test_the_device_refuses_tensors_of_the_cpu(in_child, statement):
    with pytest.raises(RuntimeError, match=pretend.MIXED):
        in_child(mistakes.attempt, statement)


@pytest.mark.slow
@pytest.mark.parametrize("statement", ["gpu.numpy()", "np.asarray(gpu)"])
def test_the_device_refuses_numpy(in_child, statement):
    with pytest.raises(TypeError, match="can't convert cuda:0"):
        in_child(mistakes.attempt, statement)


@pytest.mark.slow
def test_the_device_refuses_an_operator_that_only_the_cpu_has(in_child):
    with pytest.raises(NotImplementedError, match="no CUDA kernel"):
        in_child(mistakes.attempt, "torch.histogram(gpu, 2)")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("statement", "values"),
    [
        ("gpu = gpu @ gpu", [[7, 10], [15, 22]]),
        ("gpu *= cpu.max()", [[4, 8], [12, 16]]),
        ("gpu = gpu[torch.tensor([1, 0])]", [[3, 4], [1, 2]]),
        ("gpu[0].copy_(cpu[1])", [[3, 4], [3, 4]]),
        ("gpu.unsqueeze_(0)", [[[1, 2], [3, 4]]]),
    ],
)
def test_the_device_computes_what_a_gpu_allows(in_child, statement, values):
    assert in_child(mistakes.attempt, statement) == ("cuda:0", values)


@pytest.mark.slow
def test_copying_to_the_device_does_not_count_as_work(in_child):
    with pytest.raises(AssertionError, match="Nothing was computed"):
        in_child(mistakes.attempt, "with pretend.at_work(): cpu.cuda().cpu() @ cpu")
