"""Private. A model as an ONNX graph. The torch code of ``features`` defines each step."""
