"""Propose a config for a table, with the reason for each choice."""

from collections.abc import Sequence
from itertools import compress, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learningmachine.config.document import KeyPath
from learningmachine.config.formatting import BELOW, as_line
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.conll import ONE_SENTENCE
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reading import format_of, read_tables
from learningmachine.data.tables.table import Table, find_column
from learningmachine.errors import Mistakes, UserError, located
from learningmachine.inspection.columns import Column
from learningmachine.inspection.inputs import choose_inputs
from learningmachine.inspection.layouts import hidden_format, sentence_column
from learningmachine.inspection.targets import guess_problem

_CHUNKS_READ, _ROWS_KEPT = 12, 20_000
_SIBLINGS = {"valid": ("valid", "validation", "val", "dev"), "test": ("test",)}


class Proposal(NamedTuple):
    """A config, and the comments on its keys."""

    config: dict[str, Any]
    comments: dict[KeyPath, list[str]]


def propose(
    path: Path, targets: Sequence[str], problem: str | None, reading: dict[str, Any]
) -> Proposal:
    """Look at the first rows of a table. `reading` has the keys under `data` that it needs."""
    reading, tables = _read(path, list(targets), reading)
    columns = _columns(tables)
    names = [column.name for column in columns]
    chosen = [columns[find_column(names, name, str(path)) or 0] for name in dict.fromkeys(targets)]
    others = [column for column in columns if column not in chosen]
    with located(str(path)):
        guesses = {column: guess_problem(column, others, problem) for column in chosen}
    choice = choose_inputs(others, guesses)
    if not choice.taken:
        raise UserError("\n".join([f"{path}: no column is left to learn from.", *choice.notes]))
    inputs = {column.name: options for column, options in choice.taken.items()}
    if problem == "retrieval":  # it reads only the question
        texts = [column for column, options in choice.taken.items() if "type" not in options]
        inputs = {c.name: {} for c in sorted(texts, key=lambda c: not c.is_text)[:1]} or inputs
    config: dict[str, Any] = {"data": {"train": path, **_siblings(path), **reading}}
    config["inputs"] = inputs if choice.offered or any(inputs.values()) else list(inputs)
    comments: dict[KeyPath, list[str]] = {("inputs",): choice.notes}
    if choice.offered:
        comments["inputs", BELOW] = [
            "Left out too. Uncomment any that will be known when you predict:",
            *(f"{as_line(c.name, own)}  # {why}" for c, (own, why) in choice.offered.items()),
        ]
    if "valid" not in config["data"]:
        comments["data",] = ["With no `valid` file, a tenth of train picks the best model."]
    if len(guesses) > 1:
        config["targets"] = {
            c.name: {"problem": g.problem, **g.options} for c, g in guesses.items()
        }
        return Proposal(
            config, comments | {("targets", c.name): [g.reason] for c, g in guesses.items()}
        )
    ((column, guess),) = guesses.items()
    target = {"column": column.name, **guess.options} if guess.options else column.name
    config = {"problem": guess.problem, **config, "target": target}
    return Proposal(config, comments | {("problem",): [guess.reason]})


def _read(
    path: Path, targets: list[str], reading: dict[str, Any]
) -> tuple[dict[str, Any], list[Table]]:
    """The keys under `data` with those that the file's layout asks for, and its first chunks."""
    if format_name := hidden_format(path, DataSection(**reading)):
        reading = {"format": format_name} | reading
    tables = _tables(path, targets, settings := DataSection(**reading))
    if not path.is_dir() and format_of(path, settings) in ("conll", "conllu"):
        if len(tables[0]) == 1:
            raise UserError(f"{path}: {ONE_SENTENCE}")
        if format_of(path, settings) == "conll" and "column2" in tables[0].header:
            reading = reading | {"columns": tables[0].header}
    elif not settings.sentence_column and (name := sentence_column(tables[0], targets)):
        reading = reading | {"sentence_column": name}
        tables = _tables(path, targets, DataSection(**reading))
    return reading, tables


def _tables(path: Path, targets: list[str], settings: DataSection) -> list[Table]:
    tables = list(islice(read_tables(path, settings, Wanted([], targets, True)), _CHUNKS_READ))
    if settings.bad_rows == "error":
        mistakes = Mistakes(mistake for table in tables for mistake in table.mistakes({}))
        mistakes.raise_any("Fix them, or pass `--set data.bad_rows=skip` to leave them out.")
    if not any(map(len, tables)):
        raise UserError(f"{path}: there are no rows below the header. Add some labelled rows.")
    for target in targets:
        tables[-1].cells(target)
    return tables


def _columns(tables: list[Table]) -> list[Column]:
    count = sum(map(len, tables))
    columns, kept = [], (np.random.default_rng(0).random(count) < _ROWS_KEPT / count).tolist()
    for number, name in enumerate(tables[-1].header):
        parts = (t.columns[number] if number < len(t.columns) else [None] * len(t) for t in tables)
        cells = list(compress((cell for part in parts for cell in part), kept))
        columns.append(Column(name.strip(), cells, tables[0].decimal_comma))
    return columns


def _siblings(path: Path) -> dict[str, Path]:
    """Beside train.tsv, dev.tsv and test.tsv are taken for what they say."""
    found: dict[str, Path] = {}
    for key, words in _SIBLINGS.items() if "train" in path.name else ():
        files = (path.with_name(path.name.replace("train", word)) for word in words)
        if file := next(filter(Path.exists, files), None):
            found[key] = file
    return found
