"""A linear model in NumPy: the features of each head, and the predictor that runs them."""

import functools
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.examples import Batch, Examples, Part
from learningmachine.data.featurizers.subwords import Subwords
from learningmachine.data.text.ngrams import Matrix, sparse
from learningmachine.encoders.frozen_layer import COMPUTED, FrozenLayer, weight_prefix
from learningmachine.model.plan import Node, Plan
from learningmachine.model.processor import EMBEDDING, Processor


def _csr_features(featurizer: Any, ids: Array, weights: Array, offsets: Array) -> Matrix:
    parts = (weights, ids.astype(np.int32), offsets.astype(np.int32))
    return sparse().csr_array(parts, shape=(len(offsets) - 1, featurizer.size))


def _one_hot_features(featurizer: Any, ids: Array) -> Matrix:
    offsets = np.arange(len(ids) + 1) * ids.shape[1]
    columns = (ids + featurizer.firsts).ravel()
    return _csr_features(featurizer, columns, np.ones(ids.size, "f"), offsets)


def _dense_features(featurizer: Any, **arrays: Array) -> Array:
    (features,) = arrays.values()
    return features


def _encoder_features(featurizer: Any, **arrays: Array) -> Array:
    return arrays[COMPUTED]


_FEATURES: dict[str, Callable[..., Matrix]] = {
    "TfIdf": _csr_features,
    "OneHot": _one_hot_features,
    "Overlap": _dense_features,
    "Numbers": _dense_features,
    "Pretrained": _encoder_features,
}


class Features:
    """An `[examples, features]` matrix, made of sparse and dense parts side by side."""

    def __init__(self, parts: list[Matrix]) -> None:
        self.parts, self._cuts = parts, np.cumsum([part.shape[1] for part in parts])[:-1]

    def __len__(self) -> int:
        return int(self.parts[0].shape[0])

    def __matmul__(self, weights: Array) -> Array:
        products = map(operator.matmul, self.parts, np.split(weights, self._cuts))
        return functools.reduce(operator.iadd, products)

    def sums(self, per_example: Array) -> Array:
        """Return `features.T @ per_example`: a weighted sum over the examples for each feature."""
        parts = [part.T @ per_example for part in self.parts]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]


class LinearHead:
    """A head of a linear plan, and the layers that read its features, in their order."""

    def __init__(self, node: Node, plan: Plan, processor: Processor) -> None:
        self.node, self.problem = node, processor.problems[str(node.target)]
        self._owners = {layer.id: layer.owner for layer in plan.nodes}
        self._readers: list[tuple[str, Callable[..., Matrix], Any]] = [
            (reader.id, _FEATURES[reader.layer], processor.featurizers[reader.owner])
            for reader in _readers_of(node, {layer.id: layer for layer in plan.nodes})
        ]
        self.weight, self.bias = (f"layers.{node.id}.projection.{n}" for n in ("weight", "bias"))
        """The names of the head's parameters among the weights of the torch network."""
        scale = self.problem.state if node.options.get("scaled") else {}
        self.mean, self.spread = scale.get("mean", 0.0), scale.get("spread", 1.0)

    @staticmethod
    def all_of(plan: Plan, processor: Processor) -> "dict[str, LinearHead]":
        """Return each target's head."""
        heads = (node for node in plan.nodes if node.signature.is_head)
        return {str(node.target): LinearHead(node, plan, processor) for node in heads}

    @property
    def columns(self) -> Iterator[tuple[str, slice]]:
        """For each reading layer, the id of its featurizer and the columns of its features."""
        start = 0
        for name, _, featurizer in self._readers:
            yield self._owners[name], slice(start, start + featurizer.size)
            start += featurizer.size

    @functools.cached_property
    def encoders(self) -> list[tuple[int, slice]]:
        """For each pretrained encoder, the number of its part of the features, and its columns."""
        is_encoder = [isinstance(featurizer, Subwords) for *_, featurizer in self._readers]
        return [(n, columns) for n, (_, columns) in enumerate(self.columns) if is_encoder[n]]

    def features(self, batch: Batch) -> Features:
        """Return the feature matrix of a batch."""
        return Features([read(f, **batch.inputs[name]) for name, read, f in self._readers])

    def first_features(self, examples: Examples) -> Matrix:
        """Return the features that the first reading layer gives for all the examples."""
        name, read, featurizer = self._readers[0]
        batch = examples.only(Part("inputs", name)).batch(np.arange(len(examples)))
        return read(featurizer, **batch.inputs[name])

    def expansion(self) -> Matrix:
        """Return the `[features, features]` matrix that expands the features for the solver."""
        parts = [
            f.expansion if read is _csr_features else sparse().eye_array(f.size, dtype=np.float32)
            for _, read, f in self._readers
        ]
        return sparse().block_diag(parts, "csr") if len(parts) > 1 else parts[0]

    def outputs(self, scores: Array) -> Arrays:
        """Return the outputs that the torch head would give for these scores."""
        if self.node.layer == "Classifier":
            return {"scores": scores}
        scaled = scores[:, 0]
        return {"scaled": scaled, "value": scaled.astype(float) * self.spread + self.mean}


def _readers_of(node: Node, nodes: dict[str, Node]) -> Iterator[Node]:
    """Yield the layers that read the data which reaches a node, in the order of its inputs."""
    if node.signature.reads_data:
        yield node
    else:
        for name in node.inputs:
            yield from _readers_of(nodes[name], nodes)


class LinearPredictor:
    """The predictor of a linear model: a matrix product for each target. It computes no loss.

    Without `frozen` layers, a batch must hold the output of any encoder.
    """

    def __init__(
        self,
        plan: Plan,
        processor: Processor,
        weights: Arrays,
        frozen: Mapping[str, FrozenLayer] | None = None,
    ) -> None:
        self.frozen, self._readers = frozen or {}, processor.readers
        self._heads = LinearHead.all_of(plan, processor)
        self._weights = {
            target: (np.ascontiguousarray(weights[head.weight].T), weights[head.bias])
            for target, head in self._heads.items()
        }

    def weights(self) -> Arrays:
        """Return the arrays to store."""
        arrays = {
            weight_prefix(layer) + name: array
            for layer, frozen in self.frozen.items()
            for name, array in frozen.encoder.weights.items()
        }
        for target, head in self._heads.items():
            weight, arrays[head.bias] = self._weights[target]
            arrays[head.weight] = np.ascontiguousarray(weight.T)
        return arrays

    def run(self, batch: Batch) -> dict[str, Arrays]:
        """Run the weights on a batch, and return each target's outputs."""
        outputs, batch = {}, self.encoded(batch)
        for target, head in self._heads.items():
            (weight, bias), features = self._weights[target], head.features(batch)
            outputs[target] = head.outputs(features @ weight + bias)
            if vectors := head.encoders:
                outputs.setdefault(EMBEDDING, {"vector": features.parts[vectors[0][0]]})
        return outputs

    def encoded(self, batch: Batch) -> Batch:
        """Return the batch with the output of each frozen encoder."""
        inputs = dict(batch.inputs)
        for name, reader in self._readers.items():
            if frozen := self.frozen.get(reader.owner):
                inputs[name] = inputs[name] | frozen(inputs[name])
        return replace(batch, inputs=inputs)

    def step(self, target: str, state: Arrays) -> Arrays:
        """Raise an error, since no linear head generates text."""
        raise NotImplementedError
