"""A model that pools the answers of several whole models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, cast

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.errors import UserError
from learningmachine.model.model import Map, Model
from learningmachine.model.processor import Chunk
from learningmachine.model.scores import Answered, Calibration, Predictions
from learningmachine.problems.capabilities import Blendable, classes_of
from learningmachine.problems.problem import PredictOptions, Problem

_FOR_NOVELTY = "its.novelty"  # beside the pooled answers: those of the member that tells novelty


@dataclass(frozen=True)
class Blend(Model):
    """It reads rows as its first member does. Its calibration comes on top of the members' own."""

    models: tuple[Model, ...] = field(kw_only=True)
    weights: tuple[float, ...] = field(kw_only=True)

    @staticmethod
    def of(models: Sequence[Model], weights: Sequence[float], calibration: Calibration) -> "Blend":
        """Only the ratios of the weights count."""
        first, shares = models[0], tuple(round(weight / sum(weights), 6) for weight in weights)
        parts = (first.config, first.processor, first.predictor, calibration)
        return Blend(*parts, models=tuple(models), weights=shares)

    @property
    def members(self) -> tuple[Model, ...]:
        return self.models

    def decode(
        self, chunk: Chunk, options: PredictOptions, share: Map = map
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        chunks = [chunk, *(_encoded(own, chunk.rows) for own in self.models[1:])]
        pairs = zip(self.models, chunks, strict=True)
        return self._pooled([own.decode(rows, options, share)[0] for own, rows in pairs]), {}

    def pooled(self, predictions: Sequence[Predictions]) -> Predictions:
        """Its own predictions, from those that its members have kept of the same rows."""
        sizes = {tuple(len(chunk.rows()) for chunk in islice(p.chunks, 3)) for p in predictions}
        if len(sizes) > 1:
            raise UserError(
                "The members of the blend leave out different rows as bad. Fix those rows, or give"
                " all members one `tokenizer`."
            )
        if len({labels_of(own) for own in self.models}) > 1:
            raise UserError("The members of the blend have different labels. Remove `sample`.")
        first = predictions[0]
        chunks = [
            self._with_losses(
                own[0]._replace(
                    decoded=self._pooled([a.decoded for a in own]),
                    familiar=own[self._novelty_member].familiar,
                )
            )
            for own in zip(*(member.chunks for member in predictions), strict=True)
        ]
        return replace(first, chunks=chunks)

    def _answered(self, chunk: Chunk, problems: Mapping[str, Problem], share: Map) -> Answered:
        return self._with_losses(super()._answered(chunk, problems, share))

    def _pooled(self, answers: list[dict[str, Any]]) -> dict[str, Any]:
        def calibrated(name: str) -> list[Any]:
            pairs = zip(self.models, answers, strict=True)
            return [_problem(own, name).as_calibrated(decoded[name]) for own, decoded in pairs]

        pooled = {n: _problem(self, n).pooled(calibrated(n), self.weights) for n in self.problems}
        return pooled | {_FOR_NOVELTY: answers[self._novelty_member]}

    @property
    def _novelty_member(self) -> int:
        """A network's vector tells novel rows better than a linear model's scores."""
        merits = [(bool(own.novelty), own.fitter.needs_torch) for own in self.models]
        return merits.index(max(merits))

    def novelty_of(self, rows: Rows, decoded: dict[str, Any], some: Array) -> Array | None:
        member = self.models[self._novelty_member]
        own = _parsed(member, rows) if self._novelty_member else rows
        return member.novelty_of(own, decoded[_FOR_NOVELTY], some)

    def _with_losses(self, answered: Answered) -> Answered:
        losses = {
            name: _problem(self, name).losses(answered.gold[name], answered.decoded[name])
            for name in self.problems
        }
        sums = {name: np.array([own.sum(dtype=float), len(own)]) for name, own in losses.items()}
        return answered._replace(losses=sums)


def labels_of(model: Model) -> tuple[str, ...]:
    """Those of all targets. Only models that have the same can be blended."""
    return tuple(name for own in model.problems.values() for name in classes_of(own))


def _problem(model: Model, target: str) -> Blendable:
    return cast(Blendable, model.problems[target])


def _encoded(model: Model, rows: Rows) -> Chunk:
    return model.processor.encode(_parsed(model, rows), labels=False)


def _parsed(model: Model, rows: Rows) -> Rows:
    """Read the first member's rows as another does, but cut raw text as the first has."""
    inputs = dict(model.processor.inputs)
    for name, first in rows.inputs.items():
        if name in inputs and not isinstance(first.tokenizer, str):
            inputs[name] = replace(inputs[name], tokenizer=first.tokenizer)
    return rows if rows.inputs == inputs else Rows.parse(rows.table, inputs)[0]
