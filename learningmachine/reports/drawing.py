"""Where each layer's box and each wire go in the drawing of a network."""

from collections import defaultdict
from typing import Any

WIDTH, HEIGHT = 190, 44
_ACROSS, _DOWN, _LANE = 210, 68, 14


def layout(network: list[dict[str, Any]]) -> dict[str, Any]:
    """A row for each depth. A wire that skips rows goes round them, in a lane at the side."""
    layers = {layer["id"]: layer for layer in network}
    names = dict.fromkeys(name for layer in network for name in (*layer["inputs"], layer["id"]))
    depths = {name: 0 for name in names if name not in layers}
    for layer in network:
        depths[layer["id"]] = 1 + max(depths[name] for name in layer["inputs"])
    for name in reversed(list(names)):  # as low as it can stand, which keeps wires short
        readers = [depths[layer["id"]] for layer in network if name in layer["inputs"]]
        depths[name] = min(readers, default=depths[name] + 1) - 1
    rows = defaultdict(list)
    for name in names:
        rows[depths[name]].append(name)
    width = _ACROSS * max(map(len, rows.values()))
    centres = {
        name: (width / 2 + _ACROSS * (place - (len(row) - 1) / 2), _DOWN * depth + HEIGHT / 2 + 2)
        for depth, row in rows.items()
        for place, name in enumerate(row)
    }
    wires, lanes = [], 0
    for layer in network:
        for source in dict.fromkeys(layer["inputs"]):
            (x, y), (to_x, to_y) = centres[source], centres[layer["id"]]
            y, to_y, gap = y + HEIGHT / 2, to_y - HEIGHT / 2, (_DOWN - HEIGHT) / 2
            if depths[layer["id"]] - depths[source] == 1:
                wires.append(f"M{x},{y} C{x},{y + gap} {to_x},{y + gap} {to_x},{to_y}")
            else:
                lane = width + _LANE * (lanes := lanes + 1)
                wires.append(
                    f"M{x + 20},{y} v{gap - 4} H{lane} V{to_y - gap + 4} H{to_x + 20} V{to_y}"
                )
    boxes = [
        {"x": x, "y": y, "id": name} | layers.get(name, {}) for name, (x, y) in centres.items()
    ]
    size = {"width": width + _LANE * (lanes + 1), "height": _DOWN * max(rows) + HEIGHT + 4}
    return size | {"boxes": boxes, "wires": wires, "box": (WIDTH, HEIGHT)}
