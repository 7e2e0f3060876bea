"""``python -m fvsvm.export``."""

import os
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import torch
from omegaconf import DictConfig

from fvsvm._commands.schema import build
from fvsvm._compute import computing, limit_threads
from fvsvm._errors import FvsvmError, require, require_between
from fvsvm._files import replacing, require_writable, user_path
from fvsvm.model._channels import encoders_of
from fvsvm.model._model import load

_LIBRARIES = ("onnx", "onnxruntime", "onnxscript")


@dataclass
class ExportCommand:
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
    from fvsvm.exporting._checking import check
    from fvsvm.exporting._coverage import require_exportable
    from fvsvm.exporting._model import file_start, to_onnx

    limit_threads(command.threads)
    _require_replaceable(output := user_path(command.output), command.overwrite, file_start())
    require_exportable(model := load(command.model), command.model)
    with replacing(output) as temporary:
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


def _require_replaceable(output: Path, overwrite: bool, start: bytes) -> None:
    """Only an empty file, or one with the ``start`` of an export, is replaced without asking."""
    if output.exists():
        if not output.is_file():
            raise FvsvmError(f"{output} is not a file: name one, as in output=model.onnx.")
        with output.open("rb") as file:
            if not overwrite and file.read(len(start)) not in (b"", start):
                raise FvsvmError(f"{output} exists: choose another output, or add overwrite=true.")
    require_writable(output.parent, "output")
