"""A `Fit`: a model in memory, with what is known of how well it does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

from learningmachine.data.arrays import Arrays
from learningmachine.dataset.split import Split
from learningmachine.model.blend import Blend
from learningmachine.model.calibration import calibrate
from learningmachine.model.model import Model
from learningmachine.model.scores import (
    Predictions,
    Scores,
    describe_scores,
    score,
    without_abstention_metrics,
)

AGREEMENT = "agreement with the LLM:"
"""What the log calls the validation scores, where the rows have an LLM's labels."""
Outline = list[dict[str, Any]]
"""A network's layers, each with its shape and its number of parameters."""


class ValidatedOn(StrEnum):
    """The rows that a fit's validation predictions were made on."""

    HELD_OUT = "valid"
    FOLDS = "folds"
    TRAIN = "train"
    NOTHING = "nothing"

    @property
    def is_unseen(self) -> bool:
        """Whether the weights that made the predictions never saw those rows."""
        return self in (ValidatedOn.HELD_OUT, ValidatedOn.FOLDS)


class Member(NamedTuple):
    """One model in a blend, with its share and its validation scores."""

    name: str
    weight: float
    scores: Scores


@dataclass(frozen=True)
class Fit:
    """What a fitter returns. Later steps return a new `Fit`, and a `RunWriter` stores the last."""

    model: Model
    """The model, which is calibrated if `validated_on.is_unseen`."""
    valid: Predictions
    validated_on: ValidatedOn
    scores: Scores
    """The scores of `valid`."""
    history: list[dict[str, Any]]
    """A line for each validation."""
    outlines: list[Outline]
    """The layers of each member."""
    split: Split
    members: Sequence[Member] = ()
    weights_before_refit: Mapping[int, Arrays] = field(default_factory=dict)
    """By the number of each member that went on to learn `valid`: the arrays that predicted it."""
    learning_curve: Callable[[float], list[tuple[int, Predictions]]] | None = None
    """A function from the seconds allowed to validations after ever more training examples."""
    test: Predictions | None = None
    monitored: Mapping[str, Predictions] = field(default_factory=dict)
    further_metrics: Mapping[str, Any] = field(default_factory=dict)
    """What a search adds to `metrics.json`."""

    def score(self, predictions: Predictions, model: Model | None = None) -> Scores:
        """Return the same scores as `scores` has, for other predictions or a changed model."""
        calibration = (model or self.model).calibration
        return score(predictions, calibration, keep_nan="loss" in self.scores)

    def describe_validation(self) -> str:
        """Return a line for the log, with the scores and the rows that they are from."""
        rows = {ValidatedOn.TRAIN: "on the training rows", ValidatedOn.FOLDS: "out of fold"}
        scores = describe_scores(without_abstention_metrics(self.scores))
        if self.model.config.validates_by_agreement and self.validated_on.is_unseen:
            return f"{AGREEMENT} {scores}"
        return f"{rows.get(self.validated_on, 'valid')} {scores}"

    def validation_metrics(self) -> dict[str, Any]:
        """Return what `metrics.json` holds, but for the scores of test and monitored rows."""
        best = [line for line in self.history if line["best"]][-1]
        metrics = {"best_epoch": best["epoch"], "best_step": best["step"]}
        metrics |= self._keyed_by_rows(self.scores)
        if self.validated_on in (ValidatedOn.FOLDS, ValidatedOn.TRAIN):
            metrics["validated_on"] = self.validated_on.value
        if self.members:
            metrics["blend"] = [
                {"name": member.name, "weight": member.weight, **self._keyed_by_rows(member.scores)}
                | ({"refit": True} if number in self.weights_before_refit else {})
                for number, member in enumerate(self.members)
            ]
        if self.weights_before_refit:
            metrics["refit"] = True
        return metrics | dict(self.further_metrics)

    def _keyed_by_rows(self, scores: Scores) -> dict[str, Scores]:
        """Put scores of training rows under `train`, so that nobody takes them for new data's."""
        if self.validated_on is ValidatedOn.TRAIN:
            return {"valid": {}, "train": scores}
        return {"valid": scores}


def blend(fits: Sequence[Fit], weights: Sequence[float], names: Sequence[str]) -> Fit:
    """Return the blend of single models that were validated on the same rows."""
    model = Blend.of([fit.model for fit in fits], weights, {})
    valid, validated_on = model.pooled([fit.valid for fit in fits]), fits[0].validated_on
    if any(fit.validated_on is ValidatedOn.TRAIN for fit in fits):
        validated_on = ValidatedOn.TRAIN
    else:
        model = replace(model, calibration=calibrate(valid))
    return replace(
        fits[0],
        model=model,
        valid=valid,
        validated_on=validated_on,
        scores=score(valid, model.calibration),
        outlines=[fit.outlines[0] for fit in fits],
        members=[
            Member(name, share, without_abstention_metrics(fit.scores))
            for name, share, fit in zip(names, model.weights, fits, strict=True)
        ],
        weights_before_refit={
            number: fit.weights_before_refit[0]
            for number, fit in enumerate(fits)
            if fit.weights_before_refit
        },
        learning_curve=next((fit.learning_curve for fit in fits if fit.learning_curve), None),
    )
