"""Export a model as an ONNX graph, starting at ``to_onnx`` in ``model.py``.

The torch code of ``fvsvm.features`` defines each step, and ``verification.py`` holds a written file
to it.
"""

import os
from importlib.util import find_spec
from pathlib import Path

import torch

from fvsvm.model.model import Model
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import require_replaceable, require_writable, writing_output

_LIBRARIES = ("onnx", "onnxruntime", "onnxscript")


@computing()
def export_model(model: Model, name: str, file: Path, key: str, *, overwrite: bool) -> list[float]:
    """Write a model on the CPU as an ONNX file. Return its relative error on each checked sample.

    Messages call the model by its ``name``, and the file by the ``key`` that gave it.
    """
    if missing := [library for library in _LIBRARIES if not find_spec(library)]:
        raise FvsvmError(
            "Exporting needs more packages: install fvsvm's export extra, or run "
            f"`pip install {' '.join(missing)}`."
        )
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or ONNX Runtime reports to its makers
    from fvsvm.exporting.model import require_exportable, to_onnx
    from fvsvm.exporting.verification import check

    require_replaceable(file, key, overwrite=overwrite)
    require_writable(file.parent, key)
    require_exportable(model, name)
    with writing_output(file, key, overwrite=overwrite) as temporary:
        temporary.write_bytes(to_onnx(model).SerializeToString())
        return check(temporary, model, torch.get_num_threads())
