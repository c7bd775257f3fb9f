"""Smaller copies of a model: the ONNX export, and the check of what a copy loses."""
