"""The `Blend`: a model that pools the answers of several whole models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, cast

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.errors import UserError
from learningmachine.model.model import Map, Model
from learningmachine.model.novelty import Novelty
from learningmachine.model.processor import Chunk
from learningmachine.model.scores import Answered, Calibration, Predictions
from learningmachine.problems.capabilities import Blendable, classes_of
from learningmachine.problems.problem import PredictOptions, Problem

_FOR_NOVELTY = "its.novelty"  # beside the pooled answers: those of the member that tells novelty


@dataclass(frozen=True)
class Blend(Model):
    """A weighted ensemble of models.

    It reads rows as its first member does. Its calibration comes on top of the members'.
    """

    models: tuple[Model, ...] = field(kw_only=True)
    weights: tuple[float, ...] = field(kw_only=True)

    @staticmethod
    def of(models: Sequence[Model], weights: Sequence[float], calibration: Calibration) -> "Blend":
        """Return the blend of some models. The weights are scaled to add up to 1."""
        first, shares = models[0], tuple(round(weight / sum(weights), 6) for weight in weights)
        parts = (first.config, first.processor, first.predictor, calibration)
        return Blend(*parts, models=tuple(models), weights=shares)

    @property
    def members(self) -> tuple[Model, ...]:
        return self.models

    def decode(
        self, chunk: Chunk, options: PredictOptions, share: Map = map
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        answers = [self.models[0].decode(chunk, options, share)[0]]
        for member in self.models[1:]:
            encoded = member.processor.encode(_parse_for(member, chunk.rows), labels=False)
            answers.append(member.decode(encoded, options, share)[0])
        return self._pool_answers(answers), {}

    def pooled(self, predictions: Sequence[Predictions]) -> Predictions:
        """Return the blend's predictions, given its members' predictions of the same rows."""
        sizes = {tuple(len(chunk.rows()) for chunk in islice(p.chunks, 3)) for p in predictions}
        if len(sizes) > 1:
            raise UserError(
                "The members of the blend leave out different rows as bad. Fix those rows, or give"
                " all members one `tokenizer`."
            )
        if len(set(map(labels_of, self.models))) > 1:
            raise UserError("The members of the blend have different labels. Remove `sample`.")
        chunks = []
        for by_member in zip(*(member.chunks for member in predictions), strict=True):
            decoded = self._pool_answers([answered.decoded for answered in by_member])
            familiar = by_member[self._novelty_member].familiar
            pooled = by_member[0]._replace(decoded=decoded, familiar=familiar)
            chunks.append(self._with_losses(pooled))
        return replace(predictions[0], chunks=chunks)

    def _answer_chunk(self, chunk: Chunk, problems: Mapping[str, Problem], share: Map) -> Answered:
        return self._with_losses(super()._answer_chunk(chunk, problems, share))

    def _pool_answers(self, answers: list[dict[str, Any]]) -> dict[str, Any]:
        def calibrated(name: str) -> list[Any]:
            pairs = zip(self.models, answers, strict=True)
            return [_blendable(m, name).as_calibrated(decoded[name]) for m, decoded in pairs]

        pooled = {n: _blendable(self, n).pooled(calibrated(n), self.weights) for n in self.problems}
        return pooled | {_FOR_NOVELTY: answers[self._novelty_member]}

    @property
    def _novelty_member(self) -> int:
        """The number of the member that detects novelty. A network does that best."""
        merits = [(bool(member.novelty), member.is_neural) for member in self.models]
        return merits.index(max(merits))

    @property
    def novelty_detector(self) -> Novelty | None:
        return self.models[self._novelty_member].novelty

    def novelty_of(self, rows: Rows, decoded: dict[str, Any], indices: Array) -> Array | None:
        member = self.models[self._novelty_member]
        parsed = _parse_for(member, rows) if self._novelty_member else rows
        return member.novelty_of(parsed, decoded[_FOR_NOVELTY], indices)

    def _with_losses(self, answered: Answered) -> Answered:
        losses = {
            name: _blendable(self, name).losses(answered.gold[name], answered.decoded[name])
            for name in self.problems
        }
        sums = {name: np.array([loss.sum(dtype=float), len(loss)]) for name, loss in losses.items()}
        return answered._replace(losses=sums)


def labels_of(model: Model) -> tuple[str, ...]:
    """Return the labels of all targets. Only models with the same labels can be blended."""
    return tuple(name for problem in model.problems.values() for name in classes_of(problem))


def _blendable(model: Model, target: str) -> Blendable:
    return cast(Blendable, model.problems[target])


def _parse_for(model: Model, rows: Rows) -> Rows:
    """Parse the first member's rows for another member, keeping any raw-text tokenizer."""
    inputs = dict(model.processor.inputs)
    for name, first in rows.inputs.items():
        if name in inputs and not isinstance(first.tokenizer, str):
            inputs[name] = replace(inputs[name], tokenizer=first.tokenizer)
    return rows if rows.inputs == inputs else Rows.parse(rows.table, inputs)[0]
