"""The fitter of linear models. It needs no torch."""

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.examples import Batch, Part
from learningmachine.dataset.dataset import Dataset
from learningmachine.dataset.encoded_rows import EncodedRows
from learningmachine.dataset.split import TRAIN
from learningmachine.errors import counted, listed
from learningmachine.events import Listener, Started, ignore
from learningmachine.fitters.fit import Fit, ValidatedOn
from learningmachine.fitters.fitter import Estimate, validate_once
from learningmachine.fitters.linear.head_solver import solve_heads
from learningmachine.model.linear import LinearHead, LinearPredictor
from learningmachine.model.model import Model, Predictor
from learningmachine.model.plan import Plan
from learningmachine.model.processor import Chunk
from learningmachine.model.scores import (
    Calibration,
    Predictions,
    calibrate,
)
from learningmachine.problems.capabilities import classes_of
from learningmachine.problems.multi_label import MultiLabel

if TYPE_CHECKING:
    from learningmachine.network.network import Network

log = logging.getLogger(__name__)

_KEYS_IN_USE = {"solver", "seed", "report", "teacher", "callbacks", "eval_batch_size", "device"}
_KEYS_IN_USE |= {"megabytes", "sample", "mlflow"}
_CELLS_A_SECOND, _COLUMNS_OF_OVERHEAD = 1e7, 8  # roughly, so that no clock decides what is reported
_SHARES, _FEWEST_FOR_A_CURVE = (0.25, 0.5), 40
_FOLD = Part("inputs", "its.fold")  # no layer's id holds a dot


class SolverFitter:
    """Solves for each head's weights. With no rows held out, it validates out of fold."""

    def fit(self, dataset: Dataset, events: Listener) -> Fit:
        began, config = time.perf_counter(), dataset.plan.config
        if unused := sorted(config.given.get("training", {}).keys() - _KEYS_IN_USE):
            log.warning("%s: a solver has no use for %s.", config.where("training"), listed(unused))
        events(Started())
        solved = solve_model(dataset, events)
        valid = solved.validated()
        for target, problem in valid.processor.problems.items():
            if isinstance(problem, MultiLabel) and solved.validated_on.is_unseen:
                held_out = [(chunk.gold[target], chunk.decoded[target]) for chunk in valid.chunks]
                solved.sharpen(target, problem.sharpness(held_out))
                valid = solved.validated()
        model = solved.model(calibrate(valid) if solved.validated_on.is_unseen else {})
        fit = validate_once(
            *(model, valid, solved.validated_on, solved.outline, dataset, events),
            summary=f"Solved in {counted(solved.iterations, 'iteration')}",
            began=began,
            iterations=solved.iterations,
        )
        before_refit = {0: solved.unrefit} if solved.unrefit else {}
        return replace(fit, weights_before_refit=before_refit, learning_curve=solved.learning_curve)

    def estimate(self, dataset: Dataset) -> Estimate:
        """Time the whole solver, since it is quick."""
        began = time.perf_counter()
        return Estimate(solve_model(dataset).outline, time.perf_counter() - began)


@dataclass
class Solved:
    """The weights from all training rows, and from those outside each fold if there are folds."""

    plan: Plan
    data: Dataset
    weights: Arrays
    by_fold: list[Arrays]
    folds: Array
    """The fold of each training example."""
    unrefit: Arrays | None
    """Under `refit`, the weights that have not seen the validation rows."""
    iterations: int
    encoders: "Network | None"
    """The torch network, if it has a frozen encoder."""

    @cached_property
    def frozen(self) -> Arrays:
        """The arrays to store beside those that were solved for."""
        if not self.encoders:
            return {}
        from learningmachine.network.weights import weights_of

        return weights_of(self.encoders)

    @property
    def validated_on(self) -> ValidatedOn:
        """The rows that `validated` predicts."""
        if self.data.holds_out:
            return ValidatedOn.HELD_OUT
        return ValidatedOn.FOLDS if self.by_fold else ValidatedOn.TRAIN

    def model(self, calibration: Calibration) -> Model:
        """The model to keep."""
        plan, processor = self.plan, self.data.processor
        if not self.encoders:
            return Model(plan.config, processor, self._linear(self.weights), calibration)
        from learningmachine.network.predictor import TorchPredictor
        from learningmachine.network.weights import load_weights

        load_weights(self.encoders, self.frozen | self.weights)
        return Model(plan.config, processor, TorchPredictor(self.encoders), calibration)

    def validated(self) -> Predictions:
        """The answers on the validation rows, or out of fold."""
        predictor: Predictor = self._linear(self.unrefit or self.weights)
        chunks: Iterable[Chunk] = self.data.valid
        if self.by_fold:
            predictor = _OutOfFold(list(map(self._linear, self.by_fold)))
            chunks = _with_folds(self.data.train, self.folds)
        elif self.plan.fitter.few_shot and not self.validated_on.is_unseen:
            chunks = []  # on so few rows of its own, it is always right
        return Model(self.plan.config, self.data.processor, predictor).predictions(chunks).kept()

    def learning_curve(self, seconds: float) -> list[tuple[int, Predictions]]:
        """The validation with a quarter, a half and all of the examples, if that is so quick."""
        count, outside = len(self.folds), _outside_each(self.folds) or [self.folds >= 0]
        positions = sum(
            int(own.sizes.sum()) for own in (self.data.train, self.data.unlabelled) if own
        )
        columns = sum(len(classes_of(own)) for own in self.data.processor.problems.values())
        cost = (
            positions
            * (columns + _COLUMNS_OF_OVERHEAD)
            * len(outside)
            * len(_SHARES)
            / _CELLS_A_SECOND
        )
        if not self.validated_on.is_unseen or count < _FEWEST_FOR_A_CURVE or cost > seconds:
            return []
        draws, curve = np.random.default_rng(0).permutation(count) / count, []
        for share in _SHARES:
            parts = [own & (draws < share) for own in outside]
            weights, _ = solve_heads(self.plan, self.data, [self.data.train], parts)
            fewer = replace(self, unrefit=weights[0], by_fold=weights * bool(self.by_fold))
            curve.append((int(parts[0].sum()), fewer.validated()))
        return [*curve, (int(outside[0].sum()), self.validated())]

    def _linear(self, weights: Arrays) -> LinearPredictor:
        return LinearPredictor(self.plan, self.data.processor, weights)

    def sharpen(self, target: str, factor: float) -> None:
        """Multiply a target's scores."""
        head = LinearHead.all_of(self.plan, self.data.processor)[target]
        for weights in filter(None, [self.weights, self.unrefit, *self.by_fold]):
            weights[head.weight] *= factor
            weights[head.bias] *= factor

    @property
    def outline(self) -> list[dict[str, Any]]:
        """As that of a network."""
        processor, outline = self.data.processor, []
        widths: dict[str, int] = {}
        for node in self.plan.nodes:
            own: Any = processor.featurizers.get(node.owner)
            widths[node.id] = own.size if own else sum(map(widths.__getitem__, node.inputs))
            count = sum(
                w.size
                for n, w in (self.frozen | self.weights).items()
                if n.split(".")[1] == node.id
            )
            outline.append(processor.outline_of(node, f"{widths[node.id]:,} features", count))
        return outline


def solve_model(data: Dataset, events: Listener = ignore) -> Solved:
    """Solve for every head: on all rows, and without each part that is to score it."""
    plan, cfg, train = data.plan, data.plan.config.training, data.train
    assert cfg.solver
    encoders = _precomputed(data) if plan.fitter.needs_torch else None
    sets, folds = [train], np.zeros(len(train.sizes), int)
    if not data.holds_out and (by_row := data.split.folds[data.split.roles == TRAIN]).any():
        windows = np.concatenate([np.bincount(chunk.windows.rows) for chunk in train])
        folds = np.repeat(by_row, windows)
    parts = [folds >= 0, *_outside_each(folds)]
    if refits := plan.fitter.refits and data.holds_out:
        sets, places = [train, data.valid], np.arange(len(folds) + len(data.valid.sizes))
        parts = [places >= 0, places < len(folds)]
    weights, iterations = solve_heads(plan, data, sets, parts, events)
    if iterations >= cfg.solver.max_iterations:
        log.info("The solver ended at its `max_iterations`, and more may score a little better.")
    unrefit = weights.pop() if refits else None
    return Solved(plan, data, weights[0], weights[1:], folds, unrefit, iterations, encoders)


def _outside_each(folds: Array) -> list[Array]:
    return [folds != fold for fold in range(folds.max() + 1)] if folds.any() else []


def _precomputed(data: Dataset) -> "Network":
    from learningmachine.fitters.gradient.initialization import initial_network
    from learningmachine.fitters.gradient.precomputation import precompute

    network = initial_network(data)
    precompute(network, data)
    return network


def _with_folds(train: EncodedRows, folds: Array) -> Iterator[Chunk]:
    start = 0
    for chunk in train:
        own, old = folds[start : (start := start + len(chunk.examples))], chunk.examples
        columns = old.columns | {(_FOLD, "number"): own}
        examples = replace(old, columns=columns, collators={**old.collators, _FOLD: dict})
        yield chunk._replace(examples=examples)


@dataclass(frozen=True)
class _OutOfFold:
    """Answers each example by the weights that never saw it."""

    by_fold: list[LinearPredictor]

    def run(self, batch: Batch) -> dict[str, Arrays]:
        runs = [predictor.run(batch) for predictor in self.by_fold]
        chosen = (batch.inputs[_FOLD.name]["number"], np.arange(batch.size))
        return {
            target: {key: np.stack([run[target][key] for run in runs])[chosen] for key in outputs}
            for target, outputs in runs[0].items()
        }

    def step(self, target: str, state: Arrays) -> Arrays:
        raise NotImplementedError
