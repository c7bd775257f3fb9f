"""A network's layers as plain values, for `check` and the report."""

from typing import Any

import torch

from learningmachine.network.wiring import Wiring
from learningmachine.pipeline.codec import Codec


def outline_of(codec: Codec) -> list[dict[str, Any]]:
    """Each layer's id, kind, inputs, shape and parameters, and whose weights it runs."""
    with torch.device("meta"):
        wiring = Wiring(codec)
    outline = []
    for name, node in wiring.nodes.items():
        if node.target:
            classes = len(codec.problems[node.target].classes)
            shape = f"{node.target} ({classes:,} labels)" if classes else node.target
        else:
            spec = wiring.specs[name]
            shape = " × ".join([*(["tokens"] * len(spec.axes)), f"{spec.width:,} features"])
        own = wiring.modules[name].parameters() if name == node.owner else []
        layer: dict[str, Any] = {
            "id": name,
            "layer": wiring.entries[node.owner].layer,
            "inputs": node.inputs,
        }
        layer |= {"shape": shape, "parameters": sum(p.numel() for p in own), "owner": node.owner}
        outline.append(layer)
    return outline
