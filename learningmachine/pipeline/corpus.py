"""Read rows for a model, and deal with those that it cannot use."""

import hashlib
import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import numpy as np

from learningmachine.config.sections import DataSection, InputSection
from learningmachine.data.arrays.ragged import Array
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.rows import Rows
from learningmachine.data.splitting import hold_out, in_fold
from learningmachine.data.tables.reading import read_tables
from learningmachine.data.tables.sources import Source, name_of
from learningmachine.data.tables.table import Table
from learningmachine.errors import Mistakes, UserError, counted, listed, quoted
from learningmachine.pipeline.codec import Codec

log = logging.getLogger(__name__)


def read_inputs(
    source: Source, settings: DataSection, wanted: Wanted, inputs: Mapping[str, InputSection]
) -> Iterator[Rows]:
    """Rows to predict. Each must get its answer, so a malformed one is always an error."""
    for table in read_tables(source, settings, wanted):
        Mistakes(table.mistakes({})).raise_any()  # with no row, it may lack the columns
        rows, faults = Rows.parse(table, inputs)
        Mistakes(table.mistakes(faults)).raise_any()
        yield rows


def read_labelled(source: Source, settings: DataSection, codec: Codec) -> Iterator[Rows]:
    """Rows to train or score on. What is wrong with the file is reported at its end."""
    mistakes, name, total = Mistakes(), name_of(source), 0
    labelled: Counter[str] = Counter()
    unseen: dict[str, set[str]] = defaultdict(set)
    for table in read_tables(source, settings, codec.wanted(labels=True)):
        if table.faults and not len(table):
            mistakes.add(table.mistakes({}))
            continue
        rows = _usable(table, codec, mistakes)
        total += len(rows)
        for target, problem in codec.problems.items():
            labelled[target] += int(problem.labelled(rows).sum())
            for row, reason in problem.outliers(rows).items():
                log.warning("%s:%d: %s", table.source, rows.table.lines[row], reason)
            unseen[target] |= problem.unseen(rows) if problem.fitted else set()
        if len(rows) and (not mistakes.count or settings.bad_rows != "error"):
            yield rows

    if not total:
        mistakes.raise_any("No row can be used. Check the config's columns, and their order.")
    if settings.bad_rows == "error":
        mistakes.raise_any("Mend them, or set `data.bad_rows: skip` to leave them out.")
    share = mistakes.count / max(1, mistakes.count + total)
    if not isinstance(settings.bad_rows, str) and share > settings.bad_rows:
        mistakes.raise_any(
            f"{share:.0%} of the rows are bad, and at most {settings.bad_rows:.0%} may be left out."
            " Check the config's columns, and mend the rows."
        )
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
        taught = codec.config.training.teacher and not problem.fitted  # then it fills them in
        if (empty := total - labelled[target]) and not taught:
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


def held_out(
    chunks: Iterable[Rows], codec: Codec, fold: tuple[int, int] | None = None
) -> list[Array]:
    """Pick a fold of the rows, or else a tenth. Say which they are in each chunk."""
    groups = [keys.group_by for keys in codec.config.targets.values() if keys.group_by]
    problems = codec.problems.values()
    sizes: list[int] = []
    strata: list[Array] = []
    units: list[Array] = []
    for rows in chunks:
        strata.append(_numbered((p.strata(rows) for p in problems), np.zeros(len(rows), int)))
        keys = chain(map(rows.table.texts, groups), (p.units(rows) for p in problems))
        units.append(_numbered(keys, np.arange(len(rows)) + sum(sizes)))
        sizes.append(len(rows))
    by = (np.concatenate(strata), np.concatenate(units), codec.config.training.seed)
    held = in_fold(*by, fold) if fold else hold_out(*by)
    if fold and len(np.unique(by[1])) < fold[1]:
        raise UserError(f"The rows, or their groups, are too few for {fold[1]} folds. Use fewer.")
    return np.split(held, np.cumsum(sizes)[:-1])


def _numbered(candidates: Iterable[list[str] | None], otherwise: Array) -> Array:
    """Hash the first keys that there are, so that no text need stay in memory."""
    keys = next(filter(None, candidates), None)
    if not keys:
        return otherwise
    hashes = {
        key: hashlib.blake2b(key.encode(errors="surrogatepass"), digest_size=8).digest()
        for key in set(keys)
    }
    return np.frombuffer(b"".join(map(hashes.__getitem__, keys)), "<i8")


def _usable(table: Table, codec: Codec, mistakes: Mistakes) -> Rows:
    rows, faults = Rows.parse(table, codec.config.inputs)
    for target, problem in codec.problems.items():
        faults = codec.row_weights(target, rows)[1] | problem.faults(rows) | faults
    mistakes.add(table.mistakes(faults))
    return rows.without(faults)
