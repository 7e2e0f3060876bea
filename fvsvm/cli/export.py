"""``python -m fvsvm.export``: write a saved model as an ONNX file."""

from dataclasses import dataclass

from omegaconf import DictConfig

from fvsvm.cli.schema import build
from fvsvm.exporting import export_model
from fvsvm.model.inference import encoders_of
from fvsvm.model.model import load, novelty_of
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import require, require_between
from fvsvm.runtime.files import user_path
from fvsvm.runtime.threads import limit_threads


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
    limit_threads(command.threads)
    model, output = load(command.model), user_path(command.output)
    differences = export_model(model, command.model, output, "output", overwrite=command.overwrite)

    given, unit = "image: uint8 (height, width, 3), in RGB", "images"
    if not encoders_of(model.channels):
        weight = model.channels[0].weight.numpy()
        given, unit = f"vector: {weight.dtype} ({weight.shape[1]},)", "vectors"
    print(f"Wrote    {output} ({output.stat().st_size / 1e6:,.1f} MB)")
    print(f"Input    {given}")
    novelty = "; novelty: float32 ()" if novelty_of(model) else ""
    print(f"Outputs  scores, probabilities: float32 ({len(model.classes)},){novelty}")
    print(
        f"Checked  on {len(differences)} generated {unit}: its scores differ from the model's by "
        f"{max(differences):.3%} at most"
    )
