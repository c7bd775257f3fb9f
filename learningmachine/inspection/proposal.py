"""Propose a config for a table, with the reason for each choice."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from learningmachine.config.document import KeyPath
from learningmachine.config.sections import DataSection
from learningmachine.config.writer import SECTION_END, as_line
from learningmachine.console import log_held_back
from learningmachine.data.formats.annotations import is_doccano
from learningmachine.data.formats.conll import ONE_SENTENCE
from learningmachine.data.formats.parquet import class_names
from learningmachine.data.formats.row_paths import SPLIT_NAMES
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.tables.empty_lists import HOW_TO_SETTLE, UnreadRows, has_definite_lists
from learningmachine.data.tables.gathering import Votes
from learningmachine.data.tables.nested_cells import outer_column, with_nested_cells
from learningmachine.data.tables.paths import Step, parse_path
from learningmachine.data.tables.reader import files_of, format_of, read_tables, split_rows_path
from learningmachine.data.tables.table import Table, find_column, fold, missing_column
from learningmachine.errors import Mistakes, UserError, located, quoted
from learningmachine.inspection.columns import Column
from learningmachine.inspection.guess import Guess
from learningmachine.inspection.inputs import choose_inputs
from learningmachine.inspection.layouts import detect_layout, sentence_column
from learningmachine.inspection.nesting import (
    find_rows,
    path_to_a_missing_target,
    paths_into_a_target,
    paths_to_texts,
)
from learningmachine.inspection.sample import sample_of
from learningmachine.inspection.targets import (
    guess_from_class_names,
    guess_from_votes,
    guess_problem,
)
from learningmachine.inspection.votes import find_raters, from_rater_columns, rater_columns

_TO_SKIP = "pass `--set data.bad_rows=skip` to leave them out."


class Proposal(NamedTuple):
    """A config, and the comments on its keys."""

    config: dict[str, Any]
    comments: dict[KeyPath, list[str]]


def propose(
    path: Path,
    targets: Sequence[str],
    problem: str | None,
    reading: dict[str, Any],
    chosen_inputs: Sequence[str] = (),
) -> Proposal:
    """Propose a config from a sample of a table. `reading` has keys to put under `data`."""
    targets, stated = list(dict.fromkeys(targets)), reading
    reading = detect_layout(split_rows_path(path)[0], DataSection(**reading), targets) | reading
    nesting = find_rows(path, DataSection(**reading), targets)
    path = nesting.sets["train"]
    reading, sample = _read_sample(path, targets, nesting.keys | reading, problem)
    settings = DataSection(**reading)
    with located(str(path)):
        sample, paths = _with_nested_columns(sample, targets, settings.paths or {})
        guesses, others = _guess_all(sample, targets, problem, path)
        if settings.empty_lists == "auto":
            guesses = {c: _with_empty_lists_settled(g, c, sample) for c, g in guesses.items()}
    choice = choose_inputs(others, guesses)
    if chosen_inputs:
        choice = choice.changed_to([column for column in others if column.name in chosen_inputs])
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
    if paths := {
        n: p for n, p in paths.items() if n in (*inputs, *targets, *stated.get("paths", ()))
    }:
        reading = reading | {"paths": paths}
    config: dict[str, Any] = {"data": _sibling_files(path) | nesting.sets | reading}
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
    path: Path, targets: list[str], reading: dict[str, Any], problem: str | None
) -> tuple[dict[str, Any], Table]:
    """Return the keys under `data`, with any that the layout needs, and a sample of the rows."""
    settings, wanted = DataSection(**reading), Wanted([], targets, True)
    if problem in (None, "classification"):  # of a tool's export, read every annotator's answer
        wanted = replace(wanted, gatherings=list(map(Votes, targets)))
    try:
        tables = read_tables(path, settings, wanted)
        first = next(tables)
    except UserError:
        # A target that is no column may be made of some, or lie inside one.
        if not (stand_ins := _stand_ins(path, settings, targets)):
            raise
        wanted = Wanted([], stand_ins, True)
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
    return reading, _checked_sample(tables, wanted.labels, settings, path)


def _stand_ins(path: Path, settings: DataSection, targets: list[str]) -> list[str]:
    """Return the columns by which a table's header can be found, if it lacks some targets."""
    with suppress(UserError), log_held_back():
        table, columns = next(read_tables(path, settings, Wanted([], [], False))), []
        for target in targets:
            nested = path_to_a_missing_target(table, target)
            sources = rater_columns(target, table.header) or (
                [outer_column(nested)] if nested else []
            )
            columns += [target] if table.has(target) or not sources else sources
        return columns if columns != targets else []
    return []


def _with_nested_columns(
    sample: Table, targets: list[str], stated: dict[str, str]
) -> tuple[Table, dict[str, str]]:
    """Add the labels and texts that lie inside other columns, and return their paths too."""
    paths = {}
    for target in targets:
        if not sample.has(target) and (path := path_to_a_missing_target(sample, target)):
            paths[target] = path
    reached = with_nested_cells(sample, paths)
    columns = _columns_of(reached)
    for column in columns:
        name = next((target for target in targets if fold(target) == fold(column.name)), None)
        if name and name not in stated and _is_opaque(column, columns):
            start = parse_path(paths[name]) if name in paths else (Step(column.name),)
            paths |= paths_into_a_target(Column(name, column.cells), start)
    if "text" not in paths and not any(c.is_text for c in columns if c.name not in targets):
        paths = paths_to_texts(sample, [*paths.values(), *map(str, map(Step, targets))]) | paths
    return with_nested_cells(sample, paths), stated | paths


def _is_opaque(target: Column, columns: list[Column]) -> bool:
    """Return whether a target's cells hold a structure that no problem takes as it is."""
    others = [column for column in columns if column is not target]
    if not target.structure or find_raters(target, others):
        return False
    try:
        guess_problem(target, others, None)
    except UserError:
        return True
    return False


def _columns_of(sample: Table) -> list[Column]:
    return [
        Column(name.strip(), cells, sample.decimal_comma, is_lacking=name in sample.lacking)
        for name, cells in zip(sample.header, sample.columns, strict=True)
    ]


def _guess_all(
    sample: Table, targets: list[str], problem: str | None, path: Path
) -> tuple[dict[Column, Guess], list[Column]]:
    """Return the guess for each target, and the columns that may be inputs."""
    columns = _columns_of(sample)
    names = [column.name for column in columns]
    places = {name: find_column(names, name, str(path)) for name in targets}
    others = [column for place, column in enumerate(columns) if place not in places.values()]
    guesses = {}
    for name, place in places.items():
        if place is None:
            sources = [column for column in others if column.name in rater_columns(name, names)]
            if not (sources and (rated := from_rater_columns(name, sources))):
                raise UserError(missing_column(name, names))
            guesses[rated.majority] = guess_from_votes(rated, others)
        elif problem in (None, "classification") and (rated := find_raters(columns[place], others)):
            guesses[columns[place]] = guess_from_votes(rated, others)
        else:
            guesses[columns[place]] = _guess(columns[place], others, problem, path)
    used = [column for guess in guesses.values() for column in guess.uses]
    return guesses, [column for column in others if column not in used]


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
    """Return a training file, and the other sets that lie beside one named like train.tsv."""
    siblings, (file, rows_path) = {"train": path}, split_rows_path(path)
    for key, words in SPLIT_NAMES.items() if "train" in file.name else ():
        files = (file.with_name(file.name.replace("train", word)) for word in words)
        if found := next(filter(Path.exists, files), None):
            siblings.setdefault(key, Path(f"{found}#{rows_path}") if rows_path else found)
    return siblings
