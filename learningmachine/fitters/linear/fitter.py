"""The fitter of linear models. It needs no torch."""

import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from learningmachine.data.arrays import Array, Arrays
from learningmachine.data.examples import Batch, Part
from learningmachine.dataset.dataset import Dataset
from learningmachine.dataset.encoded_rows import EncodedRows
from learningmachine.dataset.split import TRAIN
from learningmachine.encoders.frozen_layer import FrozenLayer
from learningmachine.errors import counted, listed
from learningmachine.events import Listener, Started, ignore
from learningmachine.fitters.fit import Fit, ValidatedOn
from learningmachine.fitters.fitter import Estimate, validate_once
from learningmachine.fitters.linear.head_solver import solve_heads
from learningmachine.fitters.precomputation import precompute
from learningmachine.model.calibration import calibrate
from learningmachine.model.linear import LinearHead, LinearPredictor
from learningmachine.model.model import Model, Predictor
from learningmachine.model.plan import Plan
from learningmachine.model.processor import Chunk
from learningmachine.model.scores import Calibration, Predictions
from learningmachine.network.frozen_layers import published_layers
from learningmachine.problems.capabilities import classes_of
from learningmachine.problems.multi_label import MultiLabel
from learningmachine.problems.regression import Regression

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
        valid = solved.predict_validation()
        for target, problem in valid.processor.problems.items():
            # The penalty shrinks all scores, which for one class a row the temperature undoes.
            if isinstance(problem, MultiLabel | Regression) and solved.validated_on.is_unseen:
                held_out = [(chunk.gold[target], chunk.decoded[target]) for chunk in valid.chunks]
                solved.sharpen(target, problem.sharpness(held_out))
                valid = solved.predict_validation()
        model = solved.model(calibrate(valid) if solved.validated_on.is_unseen else {})
        fit = validate_once(
            *(model, valid, solved.validated_on, solved.outline, dataset, events),
            summary=f"Solved in {counted(solved.iterations, 'iteration')}",
            began=began,
            iterations=solved.iterations,
        )
        before_refit = {0: solved.before_refit} if solved.before_refit else {}
        return replace(fit, weights_before_refit=before_refit, learning_curve=solved.learning_curve)

    def estimate(self, dataset: Dataset) -> Estimate:
        """Time the whole solver, since it is quick."""
        began = time.perf_counter()
        return Estimate(solve_model(dataset).outline, time.perf_counter() - began)


@dataclass
class Solved:
    """The weights from all training rows, and from those outside each fold if there are folds."""

    plan: Plan
    dataset: Dataset
    weights: Arrays
    by_fold: list[Arrays]
    folds: Array
    """The fold of each training example."""
    before_refit: Arrays | None
    """Under `refit`, the weights that have not seen the validation rows."""
    iterations: int
    frozen: dict[str, FrozenLayer]

    @property
    def validated_on(self) -> ValidatedOn:
        """The rows that `predict_validation` predicts."""
        if self.by_fold:
            return ValidatedOn.FOLDS
        return ValidatedOn.HELD_OUT if self.dataset.holds_out else ValidatedOn.TRAIN

    def model(self, calibration: Calibration) -> Model:
        """Return the model to keep."""
        predictor = self._predictor(self.weights)
        return Model(self.plan.config, self.dataset.processor, predictor, calibration)

    def predict_validation(self) -> Predictions:
        """Return the predictions for any held-out rows, and then any made out of fold."""
        predictor: Predictor = self._predictor(self.before_refit or self.weights)
        chunks: Iterable[Chunk] = self.dataset.valid
        if self.by_fold:
            predictor = _OutOfFold([*map(self._predictor, self.by_fold), predictor])
            chunks = _with_folds(self.dataset.train, self.folds)
            if self.dataset.holds_out:
                last_fold = np.full(len(self.dataset.valid.sizes), len(self.by_fold))
                chunks = chain(_with_folds(self.dataset.valid, last_fold), chunks)
        elif self.plan.fitter.few_shot and not self.validated_on.is_unseen:
            chunks = []  # on so few training rows, it is always right
        model = Model(self.plan.config, self.dataset.processor, predictor)
        return model.predictions(chunks).for_validation()

    def learning_curve(self, seconds: float) -> list[tuple[int, Predictions]]:
        """Validate after a quarter, a half and all of the examples, if that fits in `seconds`."""
        count, outside = len(self.folds), _training_masks(self.folds) or [self.folds >= 0]
        sets = (self.dataset.train, self.dataset.unlabelled)
        positions = sum(int(rows.sizes.sum()) for rows in sets if rows)
        problems = self.dataset.processor.problems.values()
        columns = sum(len(classes_of(problem)) for problem in problems)
        cells = positions * (columns + _COLUMNS_OF_OVERHEAD) * len(outside) * len(_SHARES)
        cost = cells / _CELLS_A_SECOND
        if not self.validated_on.is_unseen or count < _FEWEST_FOR_A_CURVE or cost > seconds:
            return []
        draws, curve = np.random.default_rng(0).permutation(count) / count, []
        parts = [mask & (draws < share) for share in _SHARES for mask in outside]
        solutions, _ = solve_heads(self.plan, self.dataset, [self.dataset.train], parts)
        for first in range(0, len(parts), len(outside)):
            weights = solutions[first : first + len(outside)]
            fewer = replace(self, before_refit=weights[0], by_fold=weights if self.by_fold else [])
            curve.append((int(parts[first].sum()), fewer.predict_validation()))
        return [*curve, (int(outside[0].sum()), self.predict_validation())]

    def _predictor(self, weights: Arrays) -> LinearPredictor:
        return LinearPredictor(self.plan, self.dataset.processor, weights, self.frozen)

    def sharpen(self, target: str, factor: float) -> None:
        """Multiply a target's scores, or for a number their distance from its mean."""
        head = LinearHead.all_of(self.plan, self.dataset.processor)[target]
        centre = (head.problem.state.get("mean", 0) - head.mean) / head.spread
        for weights in filter(None, [self.weights, self.before_refit, *self.by_fold]):
            weights[head.weight] *= factor
            weights[head.bias] = centre + factor * (weights[head.bias] - centre)

    @property
    def outline(self) -> list[dict[str, Any]]:
        """The layers with their widths and numbers of parameters, as a network lists them."""
        processor, outline = self.dataset.processor, []
        widths: dict[str, int] = {}
        arrays = self._predictor(self.weights).weights()
        for node in self.plan.nodes:
            featurizer: Any = processor.featurizers.get(node.owner)
            widths[node.id] = featurizer.size if featurizer else sum(widths[i] for i in node.inputs)
            count = sum(
                array.size for name, array in arrays.items() if name.split(".")[1] == node.id
            )
            outline.append(processor.describe_layer(node, f"{widths[node.id]:,} features", count))
        return outline


def solve_model(dataset: Dataset, events: Listener = ignore) -> Solved:
    """Solve for every head: on all rows, and without each fold or the validation rows."""
    plan, cfg, train = dataset.plan, dataset.plan.config.training, dataset.train
    assert cfg.solver
    encoders = _precompute_encoders(dataset)
    sets, folds = [train], np.zeros(len(train.sizes), int)
    if plan.fitter.adds_folds or not dataset.holds_out:
        by_row = dataset.split.folds[dataset.split.roles == TRAIN]
        folds = by_row[train.row_numbers] if by_row.any() else folds
    parts = [folds >= 0, *_training_masks(folds)]
    if refits := plan.fitter.refits and dataset.holds_out:
        sets, held_out = [train, dataset.valid], np.ones(len(dataset.valid.sizes), bool)
        parts = [*(np.append(part, held_out) for part in parts), np.append(parts[0], ~held_out)]
    weights, iterations = solve_heads(plan, dataset, sets, parts, events)
    if iterations >= cfg.solver.max_iterations:
        log.info("The solver ended at its `max_iterations`, and more may score a little better.")
    before_refit = weights.pop() if refits else None
    return Solved(plan, dataset, weights[0], weights[1:], folds, before_refit, iterations, encoders)


def _training_masks(folds: Array) -> list[Array]:
    """Return for each fold a mask of the examples outside it."""
    return [folds != fold for fold in range(folds.max() + 1)] if folds.any() else []


def _precompute_encoders(dataset: Dataset) -> dict[str, FrozenLayer]:
    """Have the sets give each encoder's vectors in place of its input, and return the encoders."""
    layers = published_layers(dataset.plan, dataset.processor)
    for node in dataset.plan.nodes:
        if frozen := layers.get(node.owner):
            precompute(dataset, node, frozen.encoder.weights, frozen.vectors)
    return layers


def _with_folds(train: EncodedRows, folds: Array) -> Iterator[Chunk]:
    """Yield the chunks with each example's fold as a further input, for `_OutOfFold`."""
    start = 0
    for chunk in train:
        old = chunk.examples
        chunk_folds = folds[start : start + len(old)]
        start += len(old)
        columns = old.columns | {(_FOLD, "number"): chunk_folds}
        examples = replace(old, columns=columns, collators={**old.collators, _FOLD: dict})
        yield chunk._replace(examples=examples)


@dataclass(frozen=True)
class _OutOfFold:
    """Answers each example by the weights that never saw it."""

    by_fold: list[Predictor]

    def run(self, batch: Batch) -> dict[str, Arrays]:
        runs = [predictor.run(batch) for predictor in self.by_fold]
        chosen = (batch.inputs[_FOLD.name]["number"], np.arange(batch.size))
        return {
            target: {key: np.stack([run[target][key] for run in runs])[chosen] for key in outputs}
            for target, outputs in runs[0].items()
        }

    def step(self, target: str, state: Arrays) -> Arrays:
        raise NotImplementedError
