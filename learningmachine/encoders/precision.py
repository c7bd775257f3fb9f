"""Choose the numbers that a frozen encoder computes in, by what this machine has."""

import ctypes
import importlib.util
import sys
from typing import Any, Literal

from learningmachine.encoders.bert import Bert

Precision = Literal["float32", "bfloat16", "int8"]


def fastest_precision(config: dict[str, Any], device: str) -> Precision:
    """Return the fastest precision for the model of a transformers config, on a torch device."""
    if device == "cpu" and Bert.of(config) and has_onnx():
        return "int8"
    from learningmachine.encoders.torch_backend import has_bfloat16_on  # this needs torch

    return "bfloat16" if has_bfloat16_on(device) else "float32"


def has_onnx() -> bool:
    """Return whether ONNX graphs can be built and run."""
    return all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))


def has_cuda_driver() -> bool:
    """Return whether a GPU may be there. Only torch can tell, but it takes seconds to import."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
