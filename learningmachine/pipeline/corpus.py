"""Read rows for a model, and deal with those that it cannot use."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from learningmachine.config.sections import DataSection, InputSection
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.ragged import Array
from learningmachine.data.reading import Source, read_tables
from learningmachine.data.rows import Rows
from learningmachine.data.splitting import hold_out
from learningmachine.data.table import Fault, Table
from learningmachine.errors import Mistakes, UserError, counted, listed, quoted
from learningmachine.pipeline.codec import Codec

log = logging.getLogger(__name__)


def read_inputs(
    source: Source, settings: DataSection, wanted: Wanted, inputs: Mapping[str, InputSection]
) -> Iterator[Rows]:
    """Rows to predict. Each must get its answer, so a malformed one is always an error."""
    for table in read_tables(source, settings, wanted):
        mistakes = Mistakes()
        _note(mistakes, table, table.faults)
        mistakes.raise_any()
        rows, faults = Rows.parse(table, inputs)
        _note(mistakes, table, (Fault(table.lines[row], why) for row, why in faults.items()))
        mistakes.raise_any()
        yield rows


def read_labelled(source: Source, settings: DataSection, codec: Codec) -> Iterator[Rows]:
    """Rows to train or score on. What is wrong with the file is reported at its end."""
    mistakes, name, total = Mistakes(), "", 0
    labelled: Counter[str] = Counter()
    unseen: dict[str, set[str]] = defaultdict(set)
    for table in read_tables(source, settings, codec.wanted(labels=True)):
        name = table.source
        if table.faults and not len(table):
            _note(mistakes, table, table.faults)
            continue
        rows = _usable(table, codec, mistakes)
        total += len(rows)
        for target, problem in codec.problems.items():
            labelled[target] += int(problem.labelled(rows).sum())
            unseen[target] |= problem.unseen(rows) if problem.fitted else set()
        if len(rows) and (not mistakes.count or settings.bad_rows == "skip"):
            yield rows

    if settings.bad_rows == "error" or not total:
        mistakes.raise_any("Mend them, or set `data.bad_rows: skip` to leave them out.")
    if mistakes.count:
        log.warning(
            "Left out %s. The first: %s", counted(mistakes.count, "bad row"), mistakes.first
        )
    if not total:
        raise UserError(f"{name}: there are no rows below the header. Add some labelled rows.")
    for target, problem in codec.problems.items():
        column = quoted(problem.column)
        if not labelled[target] and not (problem.fitted and labelled.total()):
            raise UserError(f"{name}: column {column} is empty in every row. Fill in the labels.")
        if empty := total - labelled[target]:
            log.warning(
                "%s: column %s is empty in %s, left out of its loss and scores.%s",
                *(name, column, counted(empty, "row"), problem.advice_on_empty),
            )
        warn_of_unseen(name, problem.column, unseen[target])


def warn_of_unseen(where: str, column: str, labels: set[str]) -> None:
    """Name the labels that training lacked, if there are any."""
    if labels:
        log.warning(
            "%s: column %s has labels that training lacked, which count as wrong: %s.",
            *(where, quoted(column), listed(sorted(labels))),
        )


def split_off_validation(chunks: list[Rows], codec: Codec) -> tuple[list[Rows], list[Rows]]:
    """Hold out a seeded tenth of the rows. Return the rest, and them."""
    total = sum(map(len, chunks))
    strata, units = np.zeros(total, dtype=np.int64), np.arange(total)
    for problem in reversed(codec.problems.values()):
        strata = _numbered(map(problem.strata, chunks), strata)
        units = _numbered(map(problem.units, chunks), units)
    for keys in codec.config.targets.values():
        if keys.group:
            units = _numbered((rows.table.texts(keys.group) for rows in chunks), units)
    held = hold_out(strata, units, codec.config.training.seed)
    by_chunk = np.split(held, np.cumsum([len(rows) for rows in chunks])[:-1])
    pairs = list(zip(chunks, by_chunk, strict=True))
    return (
        [rows[np.flatnonzero(~picked)] for rows, picked in pairs if not picked.all()],
        [rows[np.flatnonzero(picked)] for rows, picked in pairs if picked.any()],
    )


def _numbered(keys_by_chunk: Iterable[list[str] | None], otherwise: Array) -> Array:
    numbers: dict[str, int] = {}
    ids = [numbers.setdefault(key, len(numbers)) for keys in keys_by_chunk for key in keys or []]
    return np.array(ids) if ids else otherwise


def _usable(table: Table, codec: Codec, mistakes: Mistakes) -> Rows:
    rows, faults = Rows.parse(table, codec.config.inputs)
    for target, problem in codec.problems.items():
        faults = codec.row_weights(target, rows)[1] | problem.faults(rows) | faults
    _note(mistakes, table, [*table.faults, *(Fault(table.lines[r], w) for r, w in faults.items())])
    return rows[np.setdiff1d(np.arange(len(rows)), list(faults))] if faults else rows


def _note(mistakes: Mistakes, table: Table, faults: Iterable[Fault]) -> None:
    mistakes.add(f"{table.source}:{line}: {reason}" for line, reason in sorted(faults))
