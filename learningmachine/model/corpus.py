"""Read and check the rows for a model, and leave out those that it cannot use."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from learningmachine.config.sections import DataSection, InputSection
from learningmachine.data.arrays import Array
from learningmachine.data.formats.sheet import Wanted
from learningmachine.data.row_keys import column_keys, hashed, input_keys, text_keys
from learningmachine.data.rows import Rows
from learningmachine.data.tables.empty_lists import UnreadRows
from learningmachine.data.tables.reader import Source, name_of, read_tables
from learningmachine.data.tables.table import Table, fold_text
from learningmachine.errors import Mistakes, UserError, counted, listed, quoted
from learningmachine.model.processor import Processor, row_weights
from learningmachine.problems.capabilities import Checked, Labelled, Searching, Stratified

log = logging.getLogger(__name__)


def read_inputs(
    source: Source, settings: DataSection, wanted: Wanted, inputs: Mapping[str, InputSection]
) -> Iterator[Rows]:
    """Yield rows to predict."""
    return (parse_inputs(table, inputs) for table in read_tables(source, settings, wanted))


def parse_inputs(table: Table, inputs: Mapping[str, InputSection]) -> Rows:
    """Parse rows to predict. Each needs an answer, so a malformed row is always an error."""
    Mistakes(table.mistakes({})).raise_any()  # with no row, it may lack the columns
    rows, faults = Rows.parse(table, inputs)
    Mistakes(table.mistakes(faults)).raise_any()
    return rows


def read_labelled(
    source: Source, settings: DataSection, processor: Processor, *, taught: bool = False
) -> Iterator[Rows]:
    """Yield labelled rows to train or score on. Mistakes are reported at the end of the file.

    With `taught`, a teacher is about to fill the empty labels in.
    """
    mistakes, name, total = Mistakes(), name_of(source), 0
    labelled: Counter[str] = Counter()
    unseen: dict[str, set[str]] = defaultdict(set)
    unread = UnreadRows(_ambiguous_list_columns(processor, settings), settings.empty_lists)
    for table in unread.unlabelled(read_tables(source, settings, processor.wanted(labels=True))):
        if table.faults and not len(table):
            mistakes.add(table.mistakes({}))
            continue
        rows = _usable_rows(table, processor, mistakes)
        total += len(rows)
        for target, problem in processor.problems.items():
            labelled[target] += int(problem.labelled(rows).sum())
            outliers = problem.outliers(rows) if isinstance(problem, Checked) else {}
            for row, reason in outliers.items():
                log.warning("%s:%d: %s", table.source, rows.table.lines[row], reason)
            if problem.state and isinstance(problem, Labelled | Searching):
                unseen[target] |= problem.unseen(rows)
        if len(rows) and (not mistakes.count or settings.bad_rows != "error"):
            yield rows

    if not total:
        mistakes.raise_any("No row can be used. Check the config's columns, and their order.")
    leave_out(mistakes, total, settings, "set `data.bad_rows: skip`")
    if not total:
        raise UserError(f"{name}: there are no rows below the header. Add some labelled rows.")
    for target, problem in processor.problems.items():
        column = quoted(problem.column)
        if not labelled[target] and not (problem.state and labelled.total()):
            raise UserError(f"{name}: column {column} is empty in every row. Fill in the labels.")
        empty = total - labelled[target] - unread.counts[problem.column]
        if empty > 0 and not taught:
            advice = problem.advice_on_empty if isinstance(problem, Checked) else ""
            log.warning(
                "%s: column %s is empty in %s, left out of its loss and scores.%s",
                *(name, column, counted(empty, "row"), advice),
            )
        if isinstance(problem, Labelled | Searching):
            warn_of_unseen(name, problem, unseen[target])


def _ambiguous_list_columns(processor: Processor, settings: DataSection) -> list[str]:
    """Return the target columns in which `[]` could mean either "none" or "not labelled"."""
    return [
        problem.column
        for problem in processor.problems.values()
        if problem.kind in ("spans", "multi_label") or settings.empty_lists == "unlabelled"
        if not problem.target.cfg.options.get("empty_means_none")
    ]


def leave_out(mistakes: Mistakes, good_rows: int, settings: DataSection, how_to_allow: str) -> None:
    """Warn of the bad rows if `data.bad_rows` allows their number, or else raise an error."""
    if settings.bad_rows == "error":
        mistakes.raise_any(f"Fix them, or {how_to_allow} to leave them out.")
    share = mistakes.count / max(1, mistakes.count + good_rows)
    if not isinstance(settings.bad_rows, str) and share > settings.bad_rows:
        mistakes.raise_any(
            f"{100 * share:.3g}% of the rows are bad, and at most {100 * settings.bad_rows:g}% may"
            " be left out. Check the config's columns, and fix the rows."
        )
    if mistakes.count:
        log.warning(
            "Left out %s. The first: %s", counted(mistakes.count, "bad row"), mistakes.first
        )


def read_train(
    settings: DataSection, processor: Processor, *, taught: bool = False
) -> Iterator[Rows]:
    """Yield the rows of `data.train`, without those in `data.exclude`."""
    assert settings.train
    chunks, count = read_labelled(settings.train, settings, processor, taught=taught), 0
    for rows in without_excluded(chunks, settings, processor):
        count += len(rows)
        yield rows
    if not count:
        raise UserError(f"{name_of(settings.train)}: `data.exclude` has all these rows. Check it.")


def without_excluded(
    chunks: Iterable[Rows], settings: DataSection, processor: Processor
) -> Iterator[Rows]:
    """Yield the rows that have no duplicate in `data.exclude`."""
    if not settings.exclude:
        yield from chunks
        return
    wanted = processor.wanted(labels=False)
    to_exclude = read_inputs(settings.exclude, settings, wanted, processor.inputs)
    excluded = np.concatenate(list(map(input_keys, to_exclude)))
    for rows in chunks:
        if len(kept := np.flatnonzero(~np.isin(input_keys(rows), excluded))):
            yield rows[kept]


def link_keys(rows: Rows, processor: Processor) -> Array:
    """Return `[rows, kinds]` keys, the text's first. Rows that share a key are never split up."""
    keys = [text_keys(rows)]
    for column in processor.group_columns:
        # Files that are only scored may lack it.
        keys.append(column_keys(rows, column) if rows.table.has(column) else keys[0])
    for problem in processor.problems.values():
        if isinstance(problem, Stratified) and (passages := problem.units(rows)):
            keys.append(hashed(list(map(fold_text, passages))))
    return np.stack(keys, axis=1)


def warn_of_unseen(where: str, problem: Labelled | Searching, labels: set[str]) -> None:
    """Warn of the labels that training lacked, if there are any."""
    if labels:
        log.warning(
            "%s: column %s has %s, which count as wrong: %s.",
            *(where, quoted(problem.column), problem.unseen_description),
            listed(sorted(labels), 3) if isinstance(problem, Searching) else listed(sorted(labels)),
        )


def _usable_rows(table: Table, processor: Processor, mistakes: Mistakes) -> Rows:
    """Return a table's well-formed rows, and add the faults of the others to `mistakes`."""
    rows, faults = Rows.parse(table, processor.inputs)
    for problem in processor.problems.values():
        faults = row_weights(problem, rows)[1] | problem.faults(rows) | faults
    mistakes.add(table.mistakes(faults))
    return rows.without(faults)
