"""The keys of a config. Schema, defaults and reference all come from these classes."""

import codecs
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from learningmachine.errors import UserError, quoted
from learningmachine.options import (
    Choice,
    Count,
    Name,
    Names,
    NonNegativeFloat,
    OneOf,
    PositiveFloat,
    PositiveInt,
    Rule,
)
from learningmachine.registry import LAYERS, OPTIMIZERS, PROBLEMS

Format = Literal["tsv", "csv", "jsonl", "json", "conll", "conllu", "text"]
Tokenizer = Literal["words", "whitespace", "prose", "characters", "jieba"]

DEFAULT_OPTIMIZER = "Adam"


@dataclass(frozen=True, kw_only=True)
class DataSection:
    """Where the data is and how to read it. Paths are relative to the config file.

    Args:
        train: The rows to learn from.
        valid: The rows that pick the best model. Without it, a tenth of train is held out.
        test: The rows that the best model is scored on.
        predict: The default for `predict --data`.
        format: The files' format, where their extension does not tell it.
        columns: The names of the columns, for files with no header.
        separator: The character between cells, if it is no tab, comma or semicolon.
        quoting: `csv` lets a quoted cell hold separators and line breaks; with `none`, quotes
            are text; `auto` decides by the header.
        encoding: The files' text encoding, by its Python name.
        bad_rows: Whether a malformed row stops the run, or is left out and counted.
    """

    train: Path | None = None
    valid: Path | None = None
    test: Path | None = None
    predict: Path | None = None
    format: Format | None = None
    columns: Names | None = None
    separator: str | None = None
    quoting: Literal["auto", "csv", "none"] = "auto"
    encoding: Name = "utf-8-sig"
    bad_rows: Literal["error", "skip"] = "error"

    def __post_init__(self) -> None:
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise UserError('separator must be one character. Write a tab as "\\t", in quotes.')
        try:
            "".encode(codecs.lookup(self.encoding).name)
        except (LookupError, ValueError):
            raise UserError(
                f"{quoted(self.encoding)} is not a text encoding. Try utf-8, utf-16 or cp1252."
            ) from None


@dataclass(frozen=True, kw_only=True)
class InputSection:
    """One column that the model reads.

    Args:
        column: The column, if it is not named as the input is.
        type: What the column holds. A category or a number may be missing.
        aligned_with: For features such as POS tags: the text for whose every token this has one.
        tokenizer: How text is cut into tokens: `words` by default, `whitespace` for tagging.
        lowercase: Lower-case the text before any layer sees it.
        min_count: Words seen fewer times than this in train count as unknown.
        max_vocab: Keep only this many of the commonest words.
        max_length: Longer texts go through overlapping windows of this many tokens.
    """

    column: Name = ""
    type: Literal["text", "category", "number"] = "text"
    aligned_with: Name | None = None
    tokenizer: Tokenizer = "words"
    lowercase: bool = False
    min_count: PositiveInt = 1
    max_vocab: PositiveInt | None = None
    max_length: Annotated[int, Rule(minimum=2)] | None = None


@dataclass(frozen=True, kw_only=True)
class TargetSection:
    """One thing to predict. Other keys are the options of its problem.

    Args:
        problem: The kind of thing to predict.
        column: The column, if it is not named as the target is.
        metrics: What to report. The first metric of the first target picks the best model.
        weight: This target's share of the loss.
        row_weights: A column of numbers that says how much each row counts in the loss.
        group: A column whose equal rows are held out together, and ranked by `map` and `mrr`.
    """

    problem: str = ""
    column: Name = ""
    metrics: Names | None = None
    weight: NonNegativeFloat = 1.0
    row_weights: Name | None = None
    group: Name | None = None
    options: dict[str, Any] = field(default_factory=dict, kw_only=False)


@dataclass(frozen=True, kw_only=True)
class LayerEntry:
    """One item of the architecture. Other keys are the options of its layer.

    Args:
        id: The name by which later layers refer to this one.
        layer: The kind of layer.
        reuse: In place of `layer`: an earlier layer to apply again, with the same weights.
        input: The inputs or earlier layers that this one reads. By default, the layer above.
        target: For a head, the target that it predicts.
    """

    id: Name | None = None
    layer: str | None = None
    reuse: Name | None = None
    input: Name | Annotated[list[Name], Rule(minItems=1)] | None = None
    target: Name | None = None
    options: dict[str, Any] = field(default_factory=dict, kw_only=False)


Optimizer = Annotated[dict[str, Any], Choice(OPTIMIZERS, default=DEFAULT_OPTIMIZER)]


@dataclass(frozen=True, kw_only=True)
class TrainingSection:
    """How to train.

    Args:
        epochs: Passes over the training data, at most.
        batch_size: Examples in each step. `auto` takes a 64th of the data, from 4 to 128.
        optimizer: A `torch.optim` class under `name`, with its own arguments. Adam by default.
        sparse_updates: On a CPU, let Adam update only those rows of a large table that the
            batch uses (lazy Adam).
        lr_decay: The learning rate is multiplied by this after each epoch.
        minimum_lr: The decay stops at this rate.
        epoch_start_lr_decay: The first epoch after which the rate decays.
        clip_grad_norm: Scale the gradients down to this total norm.
        patience: Stop after this many validations with no improvement. With null, never.
        validate_every: Steps between validations. By default, one after each epoch.
        report_every: Steps between reports of the rate, loss and scores.
        seed: Fixes the initial weights, the order of batches and the held-out rows.
    """

    epochs: PositiveInt = 20
    batch_size: PositiveInt | Literal["auto"] = 32
    optimizer: Optimizer = field(default_factory=lambda: {"name": DEFAULT_OPTIMIZER})
    sparse_updates: bool = True
    lr_decay: Annotated[float, Rule(exclusiveMinimum=0, maximum=1)] = 1.0
    minimum_lr: NonNegativeFloat = 0.0
    epoch_start_lr_decay: PositiveInt = 1
    clip_grad_norm: PositiveFloat | None = None
    patience: PositiveInt | None = 3
    validate_every: PositiveInt | None = None
    report_every: PositiveInt = 100
    seed: Annotated[Count, Rule(maximum=2**32 - 1)] = 0


_Inputs = Annotated[dict[str, InputSection | None], Rule(minProperties=1)]
_Target = Annotated[dict[str, Any], Choice(PROBLEMS, "problem", shared=TargetSection)]
_Layer = Annotated[dict[str, Any], Choice(LAYERS, "layer", shared=LayerEntry, required=False)]


@dataclass(frozen=True, kw_only=True)
class ConfigFile:
    """The top level of a config, as it is written.

    Args:
        problem: The kind of thing to predict.
        data: It says where the data is, as in `data: {train: reviews.tsv}`.
        inputs: It lists the columns that the model reads, or maps names to their options.
        target: The column to predict, or a mapping of `column` and the problem's options.
        metrics: What to report. The first picks the best model.
        positive_label: The class that binary metrics are about.
        targets: In place of the four keys `problem`, `target`, `metrics` and `positive_label`:
            several things to predict, by name.
        template: The zoo entry to take the architecture and training settings from.
        architecture: The layers, from the top down.
        training: How to train.
        plugins: Python files that register your own layers and metrics. They are run.
        output: The run folder. By default `runs/` and the config's name, beside the config.
    """

    problem: Annotated[str, OneOf(PROBLEMS)] | None = None
    data: DataSection
    inputs: Name | Names | _Inputs
    target: Name | dict[str, Any] | None = None
    metrics: Name | Names | None = None
    positive_label: str | float | bool | None = None
    targets: Annotated[dict[str, _Target], Rule(minProperties=1)] | None = None
    template: Name | None = None
    architecture: Annotated[list[_Layer], Rule(minItems=1)] | None = None
    training: TrainingSection | None = None
    plugins: list[Path] | None = None
    output: Path | None = None
