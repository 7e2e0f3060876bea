"""``python -m fvsvm.export``: write a saved model as an ONNX file."""

import os
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from omegaconf import DictConfig

from fvsvm.cli.schema import build
from fvsvm.model.inference import encoders_of
from fvsvm.model.model import load
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import FvsvmError, require, require_between
from fvsvm.runtime.files import require_replaceable, require_writable, user_path, writing_output
from fvsvm.runtime.threads import limit_threads

_LIBRARIES = ("onnx", "onnxruntime", "onnxscript")


@dataclass
class ExportCommand:
    """The settings of ``fvsvm.export``."""

    model: str
    output: str
    threads: int | None
    overwrite: bool

    def __post_init__(self) -> None:
        require(bool(self.model), "model", "''", "the folder of a training run")
        require(bool(self.output), "output", "''", "a file, as in output=model.onnx")
        if self.threads is not None:
            require_between("threads", self.threads, 1, 4096)


@computing()
def run(config: DictConfig) -> None:
    """Write the model as an ONNX file, which is kept only if it gives the model's results."""
    command = build(ExportCommand, config)
    if missing := [name for name in _LIBRARIES if not find_spec(name)]:
        raise FvsvmError(
            "Exporting needs more packages: install fvsvm's export extra, or run "
            f"`pip install {' '.join(missing)}`."
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to its makers
    from fvsvm.exporting.model import require_exportable, to_onnx
    from fvsvm.exporting.verification import check

    limit_threads(command.threads)
    require_replaceable(output := user_path(command.output), "output", overwrite=command.overwrite)
    require_writable(output.parent, "output")
    require_exportable(model := load(command.model), command.model)
    with writing_output(output, "output", overwrite=command.overwrite) as temporary:
        temporary.write_bytes(to_onnx(model).SerializeToString())
        differences = check(temporary, model, torch.get_num_threads())

    given, unit = "image: uint8 (height, width, 3), in RGB", "images"
    if not encoders_of(model.channels):
        weight = model.channels[0].weight.numpy()
        given, unit = f"vector: {weight.dtype} ({weight.shape[1]},)", "vectors"
    print(f"Wrote    {output} ({output.stat().st_size / 1e6:,.1f} MB)")
    print(f"Input    {given}")
    print(f"Outputs  scores, probabilities: float32 ({len(model.classes)},)")
    print(
        f"Checked  on {len(differences)} generated {unit}: its scores differ from the model's by "
        f"{max(differences):.3%} at most"
    )
