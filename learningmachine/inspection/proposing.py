"""Propose a config for a table, with the reason for each choice."""

from collections.abc import Sequence
from itertools import compress, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learningmachine.config.document import KeyPath
from learningmachine.config.sections import DataSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.reading import read_tables
from learningmachine.data.tables.table import find_column, fold
from learningmachine.errors import Mistakes, UserError, quoted
from learningmachine.inspection.columns import Column
from learningmachine.inspection.leaks import gives_away
from learningmachine.inspection.targets import Guess, guess_problem
from learningmachine.problems.mrc import START_COLUMN
from learningmachine.problems.schemes import is_span_tag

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
    columns = _columns(path, list(targets), DataSection(**reading))
    names = [column.name for column in columns]
    chosen = [columns[find_column(names, name, str(path)) or 0] for name in dict.fromkeys(targets)]
    others = [column for column in columns if column not in chosen]
    guesses = {column: guess_problem(column, others, problem) for column in chosen}
    inputs, notes = _inputs(others, guesses)
    if not inputs:
        raise UserError("\n".join([f"{path}: no column is left to learn from.", *notes]))
    config: dict[str, Any] = {"data": {"train": path, **_siblings(path), **reading}}
    config["inputs"] = inputs if any(inputs.values()) else list(inputs)
    comments: dict[KeyPath, list[str]] = {("inputs",): notes}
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


def _columns(path: Path, targets: list[str], settings: DataSection) -> list[Column]:
    tables = list(islice(read_tables(path, settings, Wanted([], targets, True)), _CHUNKS_READ))
    if settings.bad_rows == "error":
        mistakes = Mistakes(mistake for table in tables for mistake in table.mistakes({}))
        mistakes.raise_any("Fix them, or pass `--set data.bad_rows=skip` to leave them out.")
    if not (count := sum(map(len, tables))):
        raise UserError(f"{path}: there are no rows below the header. Add some labelled rows.")
    for target in targets:
        tables[-1].cells(target)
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
        if file := next(filter(Path.is_file, files), None):
            found[key] = file
    return found


def _inputs(others: list[Column], guesses: dict[Column, Guess]) -> tuple[dict[str, Any], list[str]]:
    """The options of each input, and a note on each column that is no plain text."""
    needed = [column for guess in guesses.values() for column in guess.reads]
    problems = {guess.problem for guess in guesses.values()}
    inputs: dict[str, Any] = {column.name: {} for column in needed}
    notes, names = [], [fold(column.name) for column in others]
    rest = [column for column in others if column not in needed]
    has_prose = any(_is_text(column) for column in others)
    for column in sorted(rest, key=lambda column: not _is_text(column)):
        name, leader = quoted(column.name), next(filter(column.follows, needed), None)
        if "mrc" in problems and fold(column.name) == START_COLUMN:
            notes.append(f"{name} places the answer.")
        elif why := _why_left_out(column, guesses, names, spare=has_prose or bool(rest[1:])):
            notes.append(f"Left out {name}: {why}.")
        elif leader:
            inputs[column.name] = {"aligned_with": leader.name}
            notes.append(f"{name} has a feature for each token.")
        elif column.is_amount and has_prose:
            inputs[column.name] = {"type": "number"}
        elif (
            "seq2seq" in problems and column.spaced < 1.5 and (column.variety > 0.3 or not rest[1:])
        ):
            inputs = {column.name: {"tokenizer": "characters"}} | inputs
        elif _is_text(column) or column.variety > 0.3 or (not has_prose and not column.is_numeric):
            inputs[column.name] = {}
        else:
            inputs[column.name] = {"type": "number" if column.is_amount else "category"}
    if any(cfg.get("type") or cfg.get("aligned_with") for cfg in inputs.values()):
        notes.append("Remove any input that will not be known when you predict.")
    return inputs, notes


def _is_text(column: Column) -> bool:
    return column.words >= 2 and not column.is_id and (column.variety > 0.1 or column.spaced > 4)


def _why_left_out(
    column: Column, guesses: dict[Column, Guess], names: list[str], *, spare: bool
) -> str | None:
    """`spare` says that there are other columns to learn from."""
    if len(column.counts) < 2 and len(column.filled) in (0, len(column.cells)):
        return "it is the same in every row"
    if names.count(fold(column.name)) > 1:
        return "another column has the same name"
    if not spare:
        return None
    if example := column.dressed_number:
        return f"it has numbers like {quoted(example)}. Write them like 1234.5 to use it"
    if column.is_id:
        return "it looks like an id or a time"
    if column.mostly_numeric and column.first_stray:
        return f"among its numbers is {quoted(column.first_stray)}. Empty such cells to use it"
    if any(isinstance(cell, dict) for cell in column.cells):
        return "it holds nested values"
    if any(guess.problem == "mrc" for guess in guesses.values()):
        return "only the question and the passage are read"
    for target, guess in guesses.items():
        labels = target.numbers if guess.problem == "regression" else target.texts
        values = column.numbers if column.is_numeric else column.texts
        if not _is_text(column) and gives_away(values, labels):
            return f"it gives {quoted(target.name)} away"
    if column.spaced > 1.5 and all(map(is_span_tag, column.tokens)):
        return "it marks spans, as a target does"
    return None
