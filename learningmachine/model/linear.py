"""A linear model in NumPy: the features of each head, and the predictor that runs them."""

import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.examples import Batch
from learningmachine.data.featurizers.subwords import Subwords
from learningmachine.data.text.ngrams import Matrix, sparse
from learningmachine.model.plan import Node, Plan
from learningmachine.model.processor import EMBEDDING, Processor


def _tfidf(featurizer: Any, ids: Array, weights: Array, offsets: Array) -> Matrix:
    parts = (weights, ids.astype(np.int32), offsets.astype(np.int32))
    return sparse().csr_array(parts, shape=(len(offsets) - 1, featurizer.size))


def _one_hot(featurizer: Any, ids: Array) -> Matrix:
    offsets = np.arange(len(ids) + 1) * ids.shape[1]
    return _tfidf(featurizer, (ids + featurizer.firsts).ravel(), np.ones(ids.size, "f"), offsets)


def _dense(featurizer: Any, **arrays: Array) -> Array:
    (features,) = arrays.values()
    return features


_FEATURES: dict[str, Callable[..., Matrix]] = {
    "TfIdf": _tfidf,
    "OneHot": _one_hot,
    "Overlap": _dense,
    "Numbers": _dense,
    "Pretrained": _dense,  # whose output is precomputed
}


class Features:
    """`[examples, features]`, as sparse and dense matrices side by side."""

    def __init__(self, parts: list[Matrix]) -> None:
        self.parts, self._cuts = parts, np.cumsum([part.shape[1] for part in parts])[:-1]

    def __len__(self) -> int:
        return int(self.parts[0].shape[0])

    def __matmul__(self, weights: Array) -> Array:
        products = map(operator.matmul, self.parts, np.split(weights, self._cuts))
        return functools.reduce(operator.iadd, products)

    def sums(self, per_example: Array) -> Array:
        """The transposed product."""
        parts = [part.T @ per_example for part in self.parts]
        return np.concatenate(parts) if parts[1:] else parts[0]


class LinearHead:
    """A head of a linear plan, and the layers that read its features, in their order."""

    def __init__(self, node: Node, plan: Plan, processor: Processor) -> None:
        self.node, self.problem = node, processor.problems[str(node.target)]
        self._owners = {own.id: own.owner for own in plan.nodes}
        self._readers: list[tuple[str, Callable[..., Matrix], Any]] = [
            (reader.id, _FEATURES[reader.layer], processor.featurizers[reader.owner])
            for reader in _readers_of(node, {own.id: own for own in plan.nodes})
        ]
        self.weight, self.bias = (f"layers.{node.id}.projection.{n}" for n in ("weight", "bias"))
        """Their names among the weights of the torch network."""
        scale = self.problem.state if node.options.get("scaled") else {}
        self.mean, self.spread = scale.get("mean", 0.0), scale.get("spread", 1.0)

    @staticmethod
    def all_of(plan: Plan, processor: Processor) -> "dict[str, LinearHead]":
        """By target."""
        heads = (node for node in plan.nodes if node.signature.is_head)
        return {str(node.target): LinearHead(node, plan, processor) for node in heads}

    @property
    def columns(self) -> Iterator[tuple[str, slice]]:
        """The owner of each reader's featurizer, and where its features lie."""
        start = 0
        for name, _, own in self._readers:
            yield self._owners[name], slice(start, start := start + own.size)

    @functools.cached_property
    def encoders(self) -> list[tuple[int, slice]]:
        """For each encoder's vector: which part of the features it is, and where that lies."""
        places = enumerate(zip(self._readers, self.columns, strict=True))
        return [
            (n, columns) for n, ((*_, own), (_, columns)) in places if isinstance(own, Subwords)
        ]

    def features(self, batch: Batch) -> Features:
        """Those of a batch."""
        return Features([read(own, **batch.inputs[name]) for name, read, own in self._readers])

    def expansion(self) -> Matrix:
        """`[features, features]`: what each stands for while the weights are solved for."""
        parts = [
            own.expansion() if read is _tfidf else sparse().eye_array(own.size, dtype=np.float32)
            for _, read, own in self._readers
        ]
        return sparse().block_diag(parts, "csr") if parts[1:] else parts[0]

    def outputs(self, scores: Array) -> Arrays:
        """What the torch head gives for these scores."""
        if self.node.layer == "Classifier":
            return {"scores": scores}
        return {
            "scaled": scores[:, 0],
            "value": scores[:, 0].astype(float) * self.spread + self.mean,
        }


def _readers_of(node: Node, nodes: dict[str, Node]) -> Iterator[Node]:
    if node.signature.reads_data:
        yield node
    else:
        for name in node.inputs:
            yield from _readers_of(nodes[name], nodes)


class LinearPredictor:
    """One product of a sparse matrix for each target. It gives no loss."""

    def __init__(self, plan: Plan, processor: Processor, weights: Arrays) -> None:
        self._heads = LinearHead.all_of(plan, processor)
        self._weights = {
            target: (np.ascontiguousarray(weights[head.weight].T), weights[head.bias])
            for target, head in self._heads.items()
        }

    def weights(self) -> Arrays:
        """Return the arrays to store."""
        arrays = {}
        for target, head in self._heads.items():
            weight, arrays[head.bias] = self._weights[target]
            arrays[head.weight] = np.ascontiguousarray(weight.T)
        return arrays

    def run(self, batch: Batch) -> dict[str, Arrays]:
        """Each target's outputs."""
        outputs = {}
        for target, head in self._heads.items():
            (weight, bias), features = self._weights[target], head.features(batch)
            outputs[target] = head.outputs(features @ weight + bias)
            if vectors := head.encoders:
                outputs.setdefault(EMBEDDING, {"vector": features.parts[vectors[0][0]]})
        return outputs

    def step(self, target: str, state: Arrays) -> Arrays:
        """No linear head generates."""
        raise NotImplementedError
