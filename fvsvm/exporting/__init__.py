"""Export a model as an ONNX graph, starting at ``to_onnx`` in ``model.py``.

The torch code of ``fvsvm.features`` defines each step, and ``verification.py`` holds a written file
to it.
"""
