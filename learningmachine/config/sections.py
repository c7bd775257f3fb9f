"""The keys of a config. Schema, defaults and reference all come from these classes."""

import codecs
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol

from learningmachine import limits
from learningmachine.config.training_section import TrainingSection
from learningmachine.errors import UserError, quoted
from learningmachine.options import (
    Choice,
    Fraction,
    Name,
    Names,
    NonNegativeFloat,
    OneOf,
    PositiveFloat,
    PositiveInt,
    Rule,
    as_list,
)
from learningmachine.registry import LAYERS, PROBLEMS

Format = Literal[
    "tsv", "csv", "jsonl", "json", "conll", "conllu", "text", "xlsx", "parquet", "fasttext", "rasa"
]
Tokenizer = Literal["words", "whitespace", "prose", "fine", "characters", "jieba"]
Cleaning = Literal["trim", "half_width", "fix_unicode"]

Files = Path | Annotated[list[Path], Rule(minItems=1)]


class Cutter(Protocol):
    """A tokenizer that a model makes for raw text, such as a regular expression."""

    def findall(self, text: str, /) -> list[Any]:
        """Return the tokens of a text."""


@dataclass(frozen=True, kw_only=True)
class DataSection:
    """Where the data is and how to read it. Paths are relative to the config file.

    A data set is a file, a folder of texts, a pattern such as `part-*.tsv.gz`, or a list of these.
    For JSON, a path after a `#` says where the rows lie, as in `all.json#splits.train`.

    Args:
        train: The rows to learn from.
        valid: The rows that pick the best model. Without it, a tenth of train is held out.
        test: The rows that the best model is scored on.
        predict: The default for `predict --data`.
        unlabelled: Rows for `few_shot` to learn from, or for `llm` or `training.teacher` to label.
        candidates: For retrieval: the table to search, with the target's column. By default, the
            answers of train.
        exclude: Rows to leave out of train and `unlabelled`, matched by their inputs. Name the test
            file, to keep its rows from being learnt.
        monitor: Further data sets by name, which are scored at each validation.
        hold_out: With false and no `valid`, the training rows pick the best model.
        group_by: The columns, such as a document's id, whose equal rows stay on one side of every
            split. By default they are looked for. `[]` says that there are none.
        keep_seen: Also score the rows that are copies of training rows.
        empty_lists: What a label cell of `[]` says: that `none` of the labels applies, or that the
            row is `unlabelled`. With `auto` the file must tell.
        fold: `[N, K]` takes the N-th of K parts out of train, in place of test. `--folds` sets it.
        cache: The folder for encoded data, to share it among runs. By default it is in the run.
        format: The files' format, where their extension does not tell it.
        sheet: The sheet of an .xlsx file, where several have the columns.
        columns: The names of the columns, for files with no header.
        skip_header: The first line of each table is a header, whose names `columns` replaces.
        header_lines: How many lines the header takes, from the one with the names. By default,
            those that survey tools add are looked for.
        paths: Columns that lie inside the cells of another, each with its path, such as
            `messages[role=user].content`.
        sentence_column: For a table with a word a row: the column that names its sentence, in
            every row or only in the first.
        separator: The character between cells, if it is no tab, comma or semicolon. With a space,
            an input that is the last of `columns` takes the rest of the line.
        quoting: `csv` lets a quoted cell hold separators and line breaks, and `single` does so with
            single quotes; with `none`, quotes are text; `auto` decides by the header.
        encoding: The files' text encoding, by its Python name.
        bad_rows: Whether a malformed row stops the run, or is left out and counted. A number is the
            largest share of a data set that may be left out.
    """

    train: Files | None = None
    valid: Files | None = None
    test: Files | None = None
    predict: Files | None = None
    unlabelled: Files | None = None
    candidates: Files | None = None
    exclude: Files | None = None
    monitor: dict[str, Files] | None = None
    hold_out: bool = True
    group_by: Name | list[Name] | None = None
    keep_seen: bool = False
    empty_lists: Literal["auto", "none", "unlabelled"] = "auto"
    fold: tuple[PositiveInt, PositiveInt] | None = None
    cache: Path | None = None
    format: Format | None = None
    sheet: Name | None = None
    columns: Names | None = None
    skip_header: bool = False
    header_lines: Annotated[int, Rule(minimum=1, maximum=limits.LINES_ABOVE_HEADER)] | None = None
    paths: dict[str, Name] | None = None
    sentence_column: Name | None = None
    separator: str | None = None
    quoting: Literal["auto", "csv", "single", "none"] = "auto"
    encoding: Name = "utf-8-sig"
    bad_rows: Literal["error", "skip"] | Fraction = "error"

    @property
    def group_columns(self) -> list[str]:
        """The columns that `group_by` names."""
        return as_list(self.group_by or [])

    @property
    def labelled_sets(self) -> dict[tuple[str, ...], Files]:
        """The files of each set that has labels, by the keys that name it."""
        sets: dict[tuple[str, ...], Files | None]
        sets = {("train",): self.train, ("valid",): self.valid, ("test",): self.test}
        if self.fold:  # the fold takes the place of the test set
            del sets["test",]
        sets |= {("monitor", name): files for name, files in (self.monitor or {}).items()}
        return {key: files for key, files in sets.items() if files}

    def __post_init__(self) -> None:
        if self.fold and (self.fold[1] < 2 or self.fold[0] > self.fold[1]):
            raise UserError("`fold` is a part and the number of parts, as in [1, 5]. Correct it.")
        if self.skip_header and not self.columns:
            raise UserError("`skip_header` needs `columns`, the names to use. Add them.")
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
        aligned_with: For features such as POS tags: the text input whose tokens they describe.
        clean: Changes to the text before it is cut, in order: `trim` its outer spaces, make
            full-width letters `half_width`, or `fix_unicode` that was decoded wrongly. Offsets and
            answers then refer to the cleaned text.
        tokenizer: How text is cut into tokens: `words` by default, `whitespace` for tagging, and
            `fine` for spans.
        lowercase: Lower-case the text before any layer sees it.
        stop_words: Tokens to leave out, as they are spelt: a list, `english` or `chinese`.
        min_count: Words, or a bag's word n-grams, that occur fewer times in train are unknown.
        max_vocab: Keep only this many of the commonest words or n-grams.
        max_length: Longer texts go through overlapping windows of this many tokens.
        truncate: In place of windows, cut a text off at `max_length`.
    """

    column: Name = ""
    type: Literal["text", "category", "number"] = "text"
    aligned_with: Name | None = None
    clean: list[Cleaning] | None = None
    tokenizer: Tokenizer | Cutter = "words"  # a config cannot spell a cutter
    lowercase: bool = False
    stop_words: Literal["english", "chinese"] | Names | None = None
    min_count: PositiveInt = 1
    max_vocab: PositiveInt | None = None
    max_length: PositiveInt | None = None
    truncate: bool = False

    def __post_init__(self) -> None:
        if self.truncate and not self.max_length:
            raise UserError("`truncate` needs a `max_length`. Add one.")


def text_inputs(inputs: Mapping[str, InputSection]) -> list[str]:
    """Return the names of the text inputs, less those that are aligned with another's tokens."""
    return [name for name, cfg in inputs.items() if cfg.type == "text" and not cfg.aligned_with]


@dataclass(frozen=True, kw_only=True)
class TargetSection:
    """One thing to predict. Other keys are the options of its problem.

    Args:
        problem: The kind of thing to predict.
        column: The column, if it is not named as the target is.
        metrics: What to report. The first metric of the first target picks the best model.
        weight: This target's share of the loss.
        reduction: Whether a step learns from the mean of its losses, or from their sum. The loss
            that is reported is the mean.
        row_weights: A column of numbers that says how much each row counts in the loss.
        group_by: A column whose equal rows are ranked by `map` and `mrr`, and held out together.
    """

    problem: str = ""
    column: Name = ""
    metrics: Names | None = None
    weight: NonNegativeFloat = 1.0
    reduction: Literal["mean", "sum"] = "mean"
    row_weights: Name | None = None
    group_by: Name | None = None
    options: dict[str, Any] = field(default_factory=dict, kw_only=False)


@dataclass(frozen=True, kw_only=True)
class LayerEntry:
    """One item of the architecture. Other keys are the options of its layer.

    Args:
        id: The name by which later layers refer to this one.
        layer: The kind of layer.
        reuse: In place of `layer`: an earlier layer to apply again, with the same weights.
        input: The inputs or earlier layers that this one reads. By default, the layer above.
        target: For a head or a Projection, the target that it serves.
    """

    id: Name | None = None
    layer: str | None = None
    reuse: Name | None = None
    input: Name | Annotated[list[Name], Rule(minItems=1)] | None = None
    target: Name | None = None
    options: dict[str, Any] = field(default_factory=dict, kw_only=False)


@dataclass(frozen=True, kw_only=True)
class Range:
    """The numbers that a search may try for a key. They are whole if both ends are.

    Args:
        low: The lowest value.
        high: The highest value.
        log: Try each order of magnitude as often as the others.
    """

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        if self.low > self.high or (self.log and self.low <= 0):
            raise UserError("`low` must not be above `high`, and with `log` it must be above 0.")


@dataclass(frozen=True, kw_only=True)
class TuneSection:
    """What the command `tune` searches. Other commands ignore this section.

    Args:
        trials: Stop when the study has this many trials, over all workers. By default 20, or with
            `seconds` no limit.
        seconds: Stop this command after this much time.
        space: For each key, written as for `--set`: a list of choices, or a range.
    """

    trials: PositiveInt | None = None
    seconds: PositiveFloat | None = None
    space: dict[str, Range | Annotated[list[Any], Rule(minItems=1)]] | None = None


@dataclass(frozen=True, kw_only=True)
class AutoSection:
    """Let `train` try many models, and keep the best one or the best blend.

    Args:
        seconds: The time for the whole command. A first download and an LLM's calls come on top.
        pretrained: Also try pretrained encoders, which are downloaded at first use.
        megabytes: The most that the model may take on disk.
        rows_per_second: The fewest rows that the model must predict in a second, on this machine.
    """

    seconds: Annotated[PositiveFloat, Rule(maximum=10**6)]
    pretrained: bool = True
    megabytes: PositiveFloat | None = None
    rows_per_second: PositiveFloat | None = None

    @property
    def is_limited(self) -> bool:
        """Whether the model has a size or a speed to keep to."""
        return bool(self.megabytes or self.rows_per_second)


@dataclass(frozen=True, kw_only=True)
class LLMSection:
    """Let an LLM label the most useful rows of `data.unlabelled`, and train on its answers.

    A key is read from the environment variable LEARNINGMACHINE_LLM_KEY.

    Args:
        url: The address of a chat API, up to `/chat/completions`. The texts are sent there.
        model: The LLM's name at that address.
        max_calls: The most requests to make for this prompt, with retries, over all commands that
            share the log.
        instructions: What the LLM should know of the task, beside the labels' descriptions.
        examples: How many rows of `data.train` the prompt shows.
        concurrency: How many calls may be under way at once.
        timeout: The seconds to wait for a reply.
        max_tokens: The longest reply, with any reasoning.
        log: The file that keeps the answers. By default it is in the run's folder.
    """

    url: str
    model: str
    max_calls: Annotated[int, Rule(minimum=0, maximum=limits.LLM_CALLS)]
    instructions: str | None = None
    examples: Annotated[int, Rule(minimum=0, maximum=1000)] = 20
    concurrency: Annotated[int, Rule(minimum=1, maximum=256)] = 4
    timeout: Annotated[PositiveFloat, Rule(maximum=86_400)] = 120.0
    max_tokens: PositiveInt = 2048
    log: Path | None = None


_Inputs = Annotated[dict[str, InputSection | None], Rule(minProperties=1)]
_Target = Annotated[dict[str, Any], Choice(PROBLEMS, "problem", shared=TargetSection)]
_Layer = Annotated[dict[str, Any], Choice(LAYERS, "layer", shared=LayerEntry, required=False)]


@dataclass(frozen=True, kw_only=True)
class MemberSection:
    """One model of a blend. It shares the config's data, targets, seed, device and teacher.

    Args:
        template: The zoo entry to take its architecture and training settings from.
        weight: How much its answers count, beside the other members'.
        inputs: The config's inputs, with the options that this member uses in their place.
        architecture: Its layers, as in a config.
        training: How to train it, as in a config.
    """

    template: Name | None = None
    weight: PositiveFloat = 1.0
    # These are checked later, as part of the member's whole config.
    inputs: dict[str, dict[str, Any] | None] | None = None
    architecture: list[Any] | None = None
    training: dict[str, Any] | None = None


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
        architecture: The layers, from the top down. Only retrieval can do with none.
        training: How to train.
        blend: Models whose answers are pooled, each a template's name or a mapping. If the config
            has a `template` or an `architecture`, that is the first of them. `[]` asks for none.
        llm: The LLM that labels rows for `train`.
        auto: For `train`: try many models within a time, and keep the best. Other commands
            ignore it.
        tune: The settings for `tune` to search.
        plugins: Python files that register your own layers, metrics and callbacks. They are run.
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
    architecture: list[_Layer] | None = None
    training: TrainingSection | None = None
    blend: Annotated[list[Name | MemberSection], Rule(maxItems=16)] | None = None
    llm: LLMSection | None = None
    auto: AutoSection | None = None
    tune: TuneSection | None = None
    plugins: list[Path] | None = None
    output: Path | None = None


def columns_of(sections: Mapping[str, InputSection | TargetSection]) -> list[str]:
    """Return the distinct columns that inputs or targets read, in order."""
    return list(dict.fromkeys(cfg.column or name for name, cfg in sections.items()))
