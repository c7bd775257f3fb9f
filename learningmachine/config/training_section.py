"""The keys under `training`."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from learningmachine import limits
from learningmachine.errors import UserError, quoted
from learningmachine.options import (
    Choice,
    Count,
    Fraction,
    Name,
    Names,
    NonNegativeFloat,
    OneOf,
    PositiveFloat,
    PositiveInt,
    Rule,
)
from learningmachine.registry import CALLBACKS, OPTIMIZERS, SCHEDULERS

DEFAULT_OPTIMIZER = "Adam"

Interval = Literal["epoch", "step"]


@dataclass(frozen=True, kw_only=True)
class SchedulerKeys:
    """The keys that every scheduler takes.

    Args:
        interval: Whether the scheduler counts epochs or steps. The default depends on its kind.
        length: For a scheduler that spans the run: its length in intervals, in place of the run's.
    """

    interval: Interval | None = None
    length: PositiveInt | None = None


# A missing name is filled in from the template or the main optimizer, and then checked.
_Optimizer = Annotated[dict[str, Any], Choice(OPTIMIZERS, required=False)]
_Scheduler = Annotated[dict[str, Any], Choice(SCHEDULERS, shared=SchedulerKeys)]
_Callback = Annotated[str, OneOf(CALLBACKS)] | Annotated[dict[str, Any], Choice(CALLBACKS)]


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A selection of the model's parameters.

    Args:
        layers: The ids of layers.
        pattern: A regular expression that is searched for in names such as `ID.linear.weight`.
    """

    layers: Name | Names | None = None
    pattern: Name | None = None

    def __post_init__(self) -> None:
        try:
            re.compile(self.pattern or "")
        except re.error as error:
            raise UserError(
                f"{quoted(self.pattern)} is no regular expression: {error}. Write .* for any text."
            ) from None


@dataclass(frozen=True, kw_only=True)
class Group(Selection):
    """Parameters with separate training settings. A parameter joins the first group that fits.

    Args:
        freeze: Do not train these parameters.
        optimizer: Changes to the main optimizer, or with another `name` a separate optimizer.
        scheduler: A scheduler in place of the main schedule.
    """

    freeze: bool = False
    optimizer: _Optimizer | None = None
    scheduler: _Scheduler | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.layers or self.pattern):
            raise UserError("add `layers` or `pattern`, to say which parameters are meant.")
        if self.freeze and (self.optimizer or self.scheduler):
            raise UserError(
                "a frozen group has no optimizer or scheduler. Remove one or the other."
            )


@dataclass(frozen=True, kw_only=True)
class Penalty(Selection):
    """A cost on the size of the selected parameters, or by default of all parameters.

    Args:
        l1: The factor on the sum of their absolute values.
        l2: The factor on the sum of their squares.
    """

    l1: NonNegativeFloat = 0.0
    l2: NonNegativeFloat = 0.0


@dataclass(frozen=True, kw_only=True)
class MomentumSchedule:
    """A schedule in which momentum, or Adam's first beta, falls linearly, rises again and holds.

    Args:
        fall: The number of intervals over which the momentum falls.
        rise: The number of intervals over which it rises again.
        ratio: At its lowest, the momentum is divided by this.
        interval: What `fall` and `rise` count.
    """

    fall: PositiveInt
    rise: PositiveInt
    ratio: Annotated[float, Rule(minimum=1)] = 10.0
    interval: Interval = "epoch"


@dataclass(frozen=True, kw_only=True)
class CheckpointsSection:
    """When to write a checkpoint, and which to keep. The latest is always kept.

    Args:
        every_epochs: Epochs between checkpoints.
        every_steps: Steps between checkpoints.
        every_seconds: Seconds between checkpoints.
        initial: Write and keep a checkpoint of the model before its first step.
        keep_last: How many of the latest checkpoints to keep.
        keep_best: Write and keep checkpoints for this many of the best validations.
        keep_every_seconds: Also keep one checkpoint for each such span of training time.
    """

    every_epochs: PositiveInt | None = 1
    every_steps: PositiveInt | None = None
    every_seconds: PositiveFloat | None = None
    initial: bool = False
    keep_last: PositiveInt = 1
    keep_best: Count = 0
    keep_every_seconds: PositiveFloat | None = None


@dataclass(frozen=True, kw_only=True)
class TeacherSection:
    """A trained model whose outputs are learnt beside the labels. `distill` sets it.

    Args:
        model: The teacher's model folder.
        weight: The share of the loss that comes from the teacher's outputs.
        temperature: Above 1, both models' probabilities are flattened, so that the unlikely
            classes count for more.
    """

    model: Path
    weight: Fraction = 0.7
    temperature: PositiveFloat = 2.0


@dataclass(frozen=True, kw_only=True)
class SolverSection:
    """How a linear model is fitted: as an SVM with the squared hinge loss, or by ridge regression.

    Args:
        c: The cost of errors, against that of large weights. Lower it for noisy labels.
        naive_bayes: As in NBSVM: how far a feature's penalty follows its log-count ratio, so that
            features which tell classes apart cost less. It helps on long texts.
        frequency_penalty: Adds to the penalty of a feature's weight, by how much of the data has
            the feature. Like dropout, it spreads the weight over more of a row's features.
        tolerance: End when an iteration lowers the objective by less than this share.
        max_iterations: End after this many iterations.
        folds: With no rows held out, validate and calibrate on this many folds of train. With null,
            the model stays uncalibrated.
        out_of_fold: Validate on those folds as well as on the held-out rows. By default it does so
            if a class is rare, there are few enough rows, and no other model shares the split.
        refit: Once the model is scored on the rows held out of train, solve again with them.
        few_shot: Also learn from the labels' names and descriptions, from each label's prototype
            among an encoder's vectors, and from `data.unlabelled`.
        prototypes: For `few_shot`, how much the prototypes count. Raise it for noisy labels.
    """

    c: Annotated[float, Rule(minimum=1e-6, maximum=1e6)] = 1.0
    naive_bayes: Fraction = 0.0
    frequency_penalty: Annotated[float, Rule(minimum=0, maximum=1e6)] = 0.0
    tolerance: NonNegativeFloat = 0.005
    max_iterations: PositiveInt = 100
    folds: Annotated[int, Rule(minimum=2, maximum=limits.FOLDS)] | None = 5
    out_of_fold: bool | None = None
    refit: bool = False
    few_shot: bool = False
    prototypes: Annotated[float, Rule(minimum=0, maximum=1000)] = 1.0


@dataclass(frozen=True, kw_only=True)
class TrainingSection:
    """How to train.

    Args:
        epochs: Epochs to train, at most. With `max_steps` or `max_seconds`, no limit by default.
        min_steps: Where the epochs hold fewer steps than this, train up to five times as many.
        max_steps: Steps to train, at most.
        max_seconds: No step starts after this much time in the training loop. Reading the data, the
            last validation, the test and the report come on top.
        sample: Learn from only this share of the training rows, drawn by the seed.
        batches_per_epoch: The steps of an epoch. By default, one pass over the data.
        batch_size: Examples in a batch, over all devices. `auto` takes a 64th of the data, from
            4 to 128.
        accumulate: Gradient accumulation: batches whose gradients add up to one step.
        eval_batch_size: Examples in a batch that is scored or predicted. By default, as many as
            hold 4,096 tokens.
        workers: Processes that make batches ahead of their use.
        optimizer: A `torch.optim` class under `name`, with its own arguments. Adam by default.
        sparse_updates: On a CPU, update only those rows of a large table that the batch uses: with
            Adam, and with SGD where that changes nothing.
        catch_up: Under `sparse_updates`, Adam moves a row as far as it would without them. With
            false it is lazy Adam, under which rare rows learn more slowly.
        lr_decay: The learning rate is multiplied by this after each epoch.
        minimum_lr: The decay stops at this rate.
        epoch_start_lr_decay: The first epoch after which the rate decays.
        scheduler: In place of `lr_decay`: a scheduler under `name`, with its own arguments.
        momentum_schedule: Let the momentum fall and rise again.
        groups: Parameters that are frozen, or have an optimizer or schedule of their own.
        penalties: L1 and L2 costs, which are added to the training loss.
        clip_grad_norm: Scale the gradients down to this total norm.
        clip_grad_value: Cut each gradient to this size.
        precision: Mixed precision (AMP): what layers train in. Weights stay float32.
            `auto` takes bfloat16 where the hardware has it, and on a CPU for the layers that gain.
        compile: Run the layers through `torch.compile`, which needs a C++ compiler.
        average_decay: Validate and store a moving average (EMA) of the weights, which keeps this
            share of itself at each step.
        patience: Early stopping: end after this many validations with no improvement. With null,
            never.
        best_metric: The score that picks the best model, such as `loss`. By default, the first.
        best_direction: Whether its highest or lowest value is best, if not as usual.
        validate_every_steps: Steps between validations. By default, one after each epoch.
        validate_first: Also validate before the first step.
        test_each_best: Score the test rows at each new best, and not only at the end.
        log_every_steps: Steps between logs of the rate, loss and scores.
        sample_every_epochs: Epochs between logs of a few validation rows and their predictions.
        tensorboard: Write scores, rates and gradient norms for TensorBoard.
        mlflow: When the run ends, log its settings, curves, scores, report and model to MLflow.
        histogram_every_steps: Steps between TensorBoard's histograms of parameters and activations.
        callbacks: Callbacks that a plugin registers: names, or mappings of `name` and options.
        first_batch_checks: Warn of parameters that the first step cannot train.
        report: Write `report.html` at the end.
        checkpoints: When to write a checkpoint, and which to keep.
        solver: Fit a linear model with a solver, in place of gradient steps.
        megabytes: If the model is larger when training ends, compress it to this size.
        init_from: A trained model to start from.
        forget_labels: Let `init_from` go on although the rows lack some of that model's labels.
        teacher: A trained model to learn from.
        device: `cpu`, `cuda`, `cuda:N`, or Apple's `mps`. `auto` takes CUDA if there is one.
        strategy: How `--devices` are used: by a process each (DDP), or from one process.
        wait_seconds: How long a process waits for the others before it ends the run.
        seed: Fixes the initial weights, the order of batches, dropout and the held-out rows.
    """

    epochs: PositiveInt | None = 20
    min_steps: PositiveInt | None = None
    max_steps: PositiveInt | None = None
    max_seconds: PositiveFloat | None = None
    sample: Annotated[float, Rule(exclusiveMinimum=0, maximum=1)] = 1.0
    batches_per_epoch: PositiveInt | None = None
    batch_size: PositiveInt | Literal["auto"] = 32
    accumulate: PositiveInt = 1
    eval_batch_size: PositiveInt | None = None
    workers: Annotated[Count, Rule(maximum=64)] = 0
    optimizer: _Optimizer = field(default_factory=lambda: {"name": DEFAULT_OPTIMIZER})
    sparse_updates: bool = True
    catch_up: bool = True
    lr_decay: Annotated[float, Rule(exclusiveMinimum=0, maximum=1)] = 1.0
    minimum_lr: NonNegativeFloat = 0.0
    epoch_start_lr_decay: PositiveInt = 1
    scheduler: _Scheduler | None = None
    momentum_schedule: MomentumSchedule | None = None
    groups: list[Group] = field(default_factory=list)
    penalties: list[Penalty] = field(default_factory=list)
    clip_grad_norm: PositiveFloat | None = None
    clip_grad_value: PositiveFloat | None = None
    precision: Literal["float32", "bfloat16", "float16", "auto"] = "auto"
    compile: bool = False
    average_decay: Annotated[float, Rule(exclusiveMinimum=0, exclusiveMaximum=1)] | None = None
    patience: PositiveInt | None = 3
    best_metric: Name | None = None
    best_direction: Literal["max", "min"] | None = None
    validate_every_steps: PositiveInt | None = None
    validate_first: bool = False
    test_each_best: bool = False
    log_every_steps: PositiveInt = 100
    sample_every_epochs: PositiveInt | None = None
    tensorboard: bool = False
    mlflow: bool = False
    histogram_every_steps: PositiveInt | None = None
    callbacks: list[_Callback] = field(default_factory=list)
    first_batch_checks: bool = True
    report: bool = True
    checkpoints: CheckpointsSection = field(default_factory=CheckpointsSection)
    solver: SolverSection | None = None
    megabytes: PositiveFloat | None = None
    init_from: Path | None = None
    forget_labels: bool = False
    teacher: TeacherSection | None = None
    device: Name = "auto"
    strategy: Literal["distributed", "data_parallel"] = "distributed"
    wait_seconds: Annotated[PositiveFloat, Rule(maximum=10**7)] = 1800.0
    seed: Annotated[Count, Rule(maximum=2**32 - 1)] = 0

    def __post_init__(self) -> None:
        if not (self.epochs or self.max_steps or self.max_seconds):
            raise UserError("training would never end. Set epochs, max_steps or max_seconds.")
        if self.solver and self.init_from:
            raise UserError(
                "a solver cannot start from a model, and a linear model is solved for. Remove"
                " `init_from`, and train on the earlier rows and the new ones together. Or train"
                " the earlier model as a network, such as `template: ngram_bag`."
            )
        if self.solver and self.solver.refit and self.megabytes:
            raise UserError(
                "after a `refit`, no rows are left to score what `megabytes` costs. Remove that,"
                " or set `refit: false`."
            )
        if self.solver and self.solver.few_shot and self.teacher:
            raise UserError(
                "`few_shot` makes guesses of its own, and takes no `teacher`. Remove one."
            )
        if self.scheduler and self.lr_decay != 1:
            raise UserError("`scheduler` and `lr_decay` both set the rate. Remove one.")
        if self.lr_decay == 1 and (self.minimum_lr or self.epoch_start_lr_decay > 1):
            raise UserError(
                "`minimum_lr` and `epoch_start_lr_decay` need `lr_decay`. Add it, or remove them."
            )
        if self.compile and self.strategy == "data_parallel":
            raise UserError("compiled layers cannot be copied for `data_parallel`. Remove one.")
        if self.histogram_every_steps and not self.tensorboard:
            raise UserError("`histogram_every_steps` needs `tensorboard: true`. Add it.")


def merge_optimizers(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return an optimizer's settings with changes. Naming another optimizer drops the base's."""
    name = base.get("name", DEFAULT_OPTIMIZER)
    if changes.get("name", name) != name:
        return changes
    return {"name": name} | base | changes
