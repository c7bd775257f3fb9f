"""The rows that `few_shot` learns from beside the labelled ones."""

import logging
from collections.abc import Iterable

import numpy as np

from learningmachine.config.sections import DataSection, text_inputs
from learningmachine.data.row_keys import input_keys
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import name_of
from learningmachine.data.tables.table import Table
from learningmachine.errors import UserError, counted, listed
from learningmachine.model.processor import Processor
from learningmachine.problems.capabilities import Described

log = logging.getLogger(__name__)

MOST_UNLABELLED = 20_000


def label_rows(processor: Processor) -> Table:
    """Return a row for each label with a meaningful name or description, which is its text.

    Before the processor is fitted, only the config's labels count, and the rows are unlabelled.
    """
    rows = []
    texts = [processor.inputs[name].column for name in text_inputs(processor.inputs)]
    for problem in (p for p in processor.problems.values() if isinstance(p, Described)):
        for name in (problem.labels if problem.state else problem.fixed.labels).names:
            label = {problem.column: problem.cell_of(name)} if problem.state else {}
            if text := problem.fixed.text_of(name):
                rows.append(dict.fromkeys(texts, text) | label)
    return _make_table(processor, "the labels", rows)


def refuse_blank_labels(processor: Processor) -> None:
    """Refuse labels that have neither a row nor a meaningful name to be learnt from."""
    for problem in (p for p in processor.problems.values() if isinstance(p, Described)):
        pairs = zip(problem.labels.names, problem.state["counts"], strict=True)
        if blank := [name for name, rows in pairs if not (rows or problem.fixed.text_of(name))]:
            raise UserError(
                f"no row has {listed(blank, 5)}, and such a name says nothing. Describe each under"
                ' `labels`, as in {1: "a complaint"}, or add rows.'
            )


def unlabelled_sample(
    processor: Processor, cfg: DataSection, pool: Iterable[Rows], labelled: Iterable[Rows]
) -> Table:
    """Return the distinct rows of an unlabelled pool that are not also labelled, up to a limit.

    Those with the lowest hashes are kept, so their order in the file does not matter.
    """
    known = {key for rows in labelled for key in input_keys(rows).tolist()}
    columns = processor.wanted(labels=False).inputs
    kept: dict[int, dict[str, object]] = {}
    total, is_cut = 0, False
    for rows in pool:
        total += len(rows)
        has_text = sum(map(rows.lengths, text_inputs(rows.inputs)), np.zeros(len(rows))) > 0
        cells = zip(*map(rows.table.cells, columns), strict=True)
        for key, row, usable in zip(input_keys(rows).tolist(), cells, has_text, strict=True):
            if usable and key not in known:
                kept.setdefault(key, dict(zip(columns, row, strict=True)))
        is_cut |= len(kept) > MOST_UNLABELLED
        kept = {key: kept[key] for key in sorted(kept)[:MOST_UNLABELLED]}
    if cfg.unlabelled:
        why = "that is the limit" if is_cut else "the others are empty, repeated or labelled"
        of_all = f" of {total:,}: {why}" if len(kept) < total else ""
        log.info("It learns from %s%s.", counted(len(kept), "unlabelled row"), of_all)
    return _make_table(processor, name_of(cfg.unlabelled or []), list(kept.values()))


def _make_table(processor: Processor, source: str, rows: list[dict[str, object]]) -> Table:
    wanted = processor.wanted(labels=True)
    weights = [cfg.row_weights for cfg in processor.targets.values() if cfg.row_weights]
    header = list(dict.fromkeys([*wanted.required, *weights]))
    columns = [[row.get(name) for row in rows] for name in header]
    return Table(source, header, columns, list(range(1, len(rows) + 1)))
