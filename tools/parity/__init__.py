"""Checks published models, run by the kiln command, against ONNX Runtime."""
