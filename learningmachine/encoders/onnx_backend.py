"""The back end that runs a BERT in ONNX Runtime, in 8 bits or in float32."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from learningmachine import user_cache
from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.parallel_map import usable_threads
from learningmachine.encoders.bert import Bert
from learningmachine.encoders.bert_graph import bert_graph
from learningmachine.encoders.quantization import quantize
from learningmachine.errors import import_extra

_CODE = ("bert.py", "bert_graph.py", "graph.py", "quantization.py")


class OnnxBackend:
    """Runs a graph from `ids` and `types` to blocks' outputs.

    Each call takes one core. Calls side by side lose less than threads that wait for each other
    after every operator, above all on a busy machine.
    """

    pieces_at_once = 384  # their activations stay in a core's own cache

    def __init__(self, graph: bytes) -> None:
        runtime = _runtime()
        settings = runtime.SessionOptions()
        settings.log_severity_level = 4  # errors are raised, and need no second telling
        settings.intra_op_num_threads, settings.enable_mem_pattern = 1, False
        self._session: Any = runtime.InferenceSession(graph, settings, ["CPUExecutionProvider"])
        self.calls_at_once = usable_threads()

    def run(self, ids: Array, types: Array, blocks: Sequence[int]) -> list[Array]:
        names = [f"block-{block}" for block in blocks]
        outputs: list[Array] = self._session.run(names, {"ids": ids, "types": types})
        return outputs


def graph_bytes(sizes: Bert, weights: Arrays, depth: int, *, int8: bool) -> bytes:
    """Return the graph that gives the output of each block, up to `depth`."""
    graph = bert_graph(sizes, weights, range(1, depth + 1))
    return (quantize(graph, products=True) if int8 else graph).as_bytes()


def code_key() -> bytes:
    """Return a hash of the code that computes the graphs' outputs."""
    files = (Path(__file__).with_name(name).read_bytes() for name in _CODE)
    return user_cache.key_of(_runtime().__version__.encode(), *files)


def _runtime() -> Any:
    return import_extra("onnxruntime", "onnx", "An encoder in 8 bits")
