"""Propose a config for a table, with the reason for each choice."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from learningmachine.config.document import KeyPath
from learningmachine.config.sections import DataSection
from learningmachine.config.writer import SECTION_END, as_line
from learningmachine.data.formats.annotations import is_doccano
from learningmachine.data.formats.conll import ONE_SENTENCE
from learningmachine.data.formats.parquet import class_names
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.empty_lists import HOW_TO_SETTLE, UnreadRows, has_definite_lists
from learningmachine.data.tables.reader import files_of, format_of, read_tables
from learningmachine.data.tables.table import Table, find_column
from learningmachine.errors import Mistakes, UserError, located, quoted
from learningmachine.inspection.columns import Column
from learningmachine.inspection.inputs import choose_inputs
from learningmachine.inspection.layouts import detect_format, sentence_column
from learningmachine.inspection.sample import sample_of
from learningmachine.inspection.targets import Guess, guess_from_class_names, guess_problem

_TO_SKIP = "pass `--set data.bad_rows=skip` to leave them out."
_SIBLINGS = {"valid": ("valid", "validation", "val", "dev"), "test": ("test",)}


class Proposal(NamedTuple):
    """A config, and the comments on its keys."""

    config: dict[str, Any]
    comments: dict[KeyPath, list[str]]


def propose(
    path: Path, targets: Sequence[str], problem: str | None, reading: dict[str, Any]
) -> Proposal:
    """Propose a config from a sample of a table. `reading` has keys to put under `data`."""
    reading, sample = _read_sample(path, list(targets), reading)
    settings = DataSection(**reading)
    columns = [
        Column(name.strip(), cells, sample.decimal_comma, is_lacking=name in sample.lacking)
        for name, cells in zip(sample.header, sample.columns, strict=True)
    ]
    names = [column.name for column in columns]
    chosen = [columns[find_column(names, name, str(path)) or 0] for name in dict.fromkeys(targets)]
    others = [column for column in columns if column not in chosen]
    with located(str(path)):
        guesses = {column: _guess(column, others, problem, path) for column in chosen}
        if settings.empty_lists == "auto":
            guesses = {c: _with_empty_lists_settled(g, c, sample) for c, g in guesses.items()}
    choice = choose_inputs(others, guesses)
    if not choice.taken:
        raise UserError("\n".join([f"{path}: no column is left to learn from.", *choice.notes]))
    for column in choice.taken:
        if column.is_lacking and settings.bad_rows == "error":
            raise UserError(
                f"{path}: some rows lack the key {quoted(column.name)}, which is the text to learn"
                f" from. Give it to them, or {_TO_SKIP}"
            )
    inputs = {column.name: options for column, options in choice.taken.items()}
    if problem == "retrieval":  # it reads only the question
        texts = [column for column, options in choice.taken.items() if "type" not in options]
        inputs = {c.name: {} for c in sorted(texts, key=lambda c: not c.is_text)[:1]} or inputs
    config: dict[str, Any] = {"data": {"train": path, **_sibling_files(path), **reading}}
    config["inputs"] = inputs if choice.offered or any(inputs.values()) else list(inputs)
    comments: dict[KeyPath, list[str]] = {("inputs",): choice.notes}
    if choice.offered:
        comments["inputs", SECTION_END] = [
            "Left out too. Uncomment any that will be known when you predict:",
            *(f"{as_line(c.name, cfg)}  # {why}" for c, (cfg, why) in choice.offered.items()),
        ]
    if "valid" not in config["data"]:
        comments["data",] = ["With no `valid` file, a tenth of train picks the best model."]
    if len(guesses) > 1:
        config["targets"] = {}
        for column, guess in guesses.items():
            config["targets"][column.name] = {"problem": guess.problem, **guess.options}
            comments["targets", column.name] = [guess.reason]
        return Proposal(config, comments)
    ((column, guess),) = guesses.items()
    target = {"column": column.name, **guess.options} if guess.options else column.name
    config = {"problem": guess.problem, **config, "target": target}
    return Proposal(config, comments | {("problem",): [guess.reason]})


def _read_sample(
    path: Path, targets: list[str], reading: dict[str, Any]
) -> tuple[dict[str, Any], Table]:
    """Return the keys under `data`, with any that the layout needs, and a sample of the rows."""
    if format_name := detect_format(path, DataSection(**reading)):
        reading = {"format": format_name} | reading
    settings, wanted = DataSection(**reading), Wanted([], targets, True)
    tables = read_tables(path, settings, wanted)
    first = next(tables)
    tables = chain([first], tables)
    if not path.is_dir() and format_of(path, settings) in ("conll", "conllu"):
        if len(first) == 1 and not first.faults:
            raise UserError(f"{path}: {ONE_SENTENCE}")
        if format_of(path, settings) == "conll" and "column2" in first.header:
            reading = reading | {"columns": first.header}
    elif len(first) and not settings.sentence_column and (name := sentence_column(first, targets)):
        reading = reading | {"sentence_column": name}
        tables = read_tables(path, DataSection(**reading), wanted)
    return reading, _checked_sample(tables, targets, settings, path)


def _checked_sample(
    tables: Iterable[Table], targets: list[str], settings: DataSection, path: Path
) -> Table:
    """Return a sample of the rows, after refusing malformed rows and missing targets."""
    mistakes, lacking = Mistakes(), set[str]()

    def noting_faults() -> Iterator[Table]:
        for table in tables:
            if settings.bad_rows == "error":
                mistakes.add(table.mistakes({}))
            lacking.update(table.lacking)
            yield table

    unread = UnreadRows(targets, settings.empty_lists)
    sample = sample_of(unread.unlabelled(noting_faults()), targets)
    mistakes.raise_any(f"Fix them, or {_TO_SKIP}")
    if not len(sample):
        raise UserError(f"{path}: there are no rows below the header. Add some labelled rows.")
    for target in targets:
        sample.cells(target)  # raises if there is no such column
    return replace(sample, lacking=frozenset(lacking))


def _guess(target: Column, others: list[Column], problem: str | None, path: Path) -> Guess:
    if names := class_names(files_of(path)[0], target.name):
        return guess_from_class_names(target, names, others, problem)
    return guess_problem(target, others, problem)


def _with_empty_lists_settled(guess: Guess, target: Column, sample: Table) -> Guess:
    """Drop `multi_label` from a guess that rests only on cells of `[]`, which mean "unlabelled".

    Raise an error if the file does not show what those cells mean.
    """
    if not guess.options.get("multi_label") or [] not in target.structures:
        return guess
    assert isinstance(guess.answers, list)
    label_sets = set(map(frozenset, filter(None, guess.answers)))
    if len(label_sets) < 2 or max(map(len, label_sets)) > 1:
        return guess
    name = quoted(target.name)
    if not (is_doccano(sample.header) or has_definite_lists(sample)):
        raise UserError(f"column {name} has one label a row, or else []. {HOW_TO_SETTLE}")
    reason = (
        f"Each row of {name} has one of {len(label_sets)} labels, or is unlabelled. If [] says that"
        " none applies, give the target `multi_label: true`."
    )
    options = {key: value for key, value in guess.options.items() if key == "names"}
    return replace(guess, reason=reason, options=options)


def _sibling_files(path: Path) -> dict[str, Path]:
    """Return the validation and test files that lie beside a file named like train.tsv."""
    if "train" not in path.name:
        return {}
    siblings = {}
    for key, words in _SIBLINGS.items():
        files = (path.with_name(path.name.replace("train", word)) for word in words)
        if file := next(filter(Path.exists, files), None):
            siblings[key] = file
    return siblings
