"""Which fitter a config asks for, and what that fitter needs of the data and of the run."""

from dataclasses import dataclass
from typing import ClassVar

from learningmachine.config.config import Config


@dataclass(frozen=True)
class FitterChoice:
    """A way to get a model's weights. Only a `Solver` changes the last four options."""

    description: ClassVar[str]
    learns_rows: ClassVar[bool] = True
    needs_torch: bool
    few_shot: bool = False
    """Whether it also learns from the labels' names and from unlabelled rows."""
    refits: bool = False
    """Whether the stored weights also learn the rows that were held out to score them."""
    folds: int | None = None
    """How many folds validate it, if no rows are held out."""
    adds_folds: bool = False
    """Whether the folds validate it beside any held-out rows."""


class GradientSteps(FitterChoice):
    """Training a network step by step. Only this fitter can resume, or use several devices."""

    description = "a network"


class Solver(FitterChoice):
    """Solving for the weights of a linear model."""

    description = "a solver"


class Indexing(FitterChoice):
    """Indexing the candidates of retrieval, when there are no pairs or no weights to learn."""

    description, learns_rows = "indexing", False


def choose_fitter(config: Config) -> FitterChoice:
    """Return the fitter that suits a config."""
    data, training = config.data, config.training
    if solver := training.solver:
        # A teacher's guesses are no labels, so they cannot validate out of fold.
        folds = None if config.has_teacher else solver.folds
        return Solver(
            needs_torch=False,
            few_shot=solver.few_shot,
            # A pruned model is validated again, on rows that it must not have learnt.
            refits=solver.refit and data.hold_out and not (data.valid or training.megabytes),
            folds=folds,
            adds_folds=bool(solver.out_of_fold and folds),
        )
    layers = [entry for entry in config.architecture if entry.layer != "Retriever"]
    is_frozen = all(entry.options.get("freeze") is True for entry in layers)
    is_retrieval = any(target.problem == "retrieval" for target in config.targets.values())
    if is_retrieval and (is_frozen or not data.train):
        return Indexing(needs_torch=bool(config.architecture))
    return GradientSteps(needs_torch=True)


def has_encoder(config: Config) -> bool:
    """Return whether a config's model reads its texts with a pretrained encoder."""
    return any(entry.layer == "Pretrained" for entry in config.architecture)
