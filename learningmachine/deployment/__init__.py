"""Ship a model: as ONNX, and behind HTTP. Only `tracing` and `exporting` import torch."""
