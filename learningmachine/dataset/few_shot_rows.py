"""The rows that `few_shot` learns from beside the labelled ones."""

import logging
from collections.abc import Iterable

import numpy as np

from learningmachine.config.sections import DataSection, text_inputs
from learningmachine.data.row_keys import input_keys
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import name_of
from learningmachine.data.tables.table import Table
from learningmachine.dataset.distillation import unlabelled_rows
from learningmachine.errors import UserError, counted, listed
from learningmachine.model.processor import Processor
from learningmachine.problems.capabilities import Described

log = logging.getLogger(__name__)

MOST_UNLABELLED = 20_000


def label_rows(processor: Processor) -> Table:
    """A row for each label that says something, with its name and description as the text.

    Before the processor is fitted, these are only the config's labels, and no row is labelled.
    """
    rows = []
    texts = [processor.inputs[name].column for name in text_inputs(processor.inputs)]
    for problem in (own for own in processor.problems.values() if isinstance(own, Described)):
        for name in (problem.labels if problem.state else problem.fixed.labels).names:
            label = {problem.column: problem.cell_of(name)} if problem.state else {}
            rows += [
                dict.fromkeys(texts, text) | label for text in [problem.fixed.text_of(name)] if text
            ]
    return _table(processor, "the labels", rows)


def refuse_blank_labels(processor: Processor) -> None:
    """A label that has neither a row nor a word cannot be learnt."""
    for problem in (own for own in processor.problems.values() if isinstance(own, Described)):
        pairs = zip(problem.labels.names, problem.state["counts"], strict=True)
        if blank := [name for name, rows in pairs if not (rows or problem.fixed.text_of(name))]:
            raise UserError(
                f"no row has {listed(blank, 5)}, and such a name says nothing. Describe each under"
                ' `labels`, as in {1: "a complaint"}, or add rows.'
            )


def unlabelled_sample(processor: Processor, cfg: DataSection, labelled: Iterable[Rows]) -> Table:
    """The distinct rows of `data.unlabelled` that are not labelled too, up to a limit.

    Those with the lowest hashes are kept, so their order in the file does not matter.
    """
    known = {key for rows in labelled for key in input_keys(rows).tolist()}
    columns = processor.wanted(labels=False).inputs
    kept: dict[int, dict[str, object]] = {}
    total, is_cut = 0, False
    for rows in unlabelled_rows(processor, cfg):
        total += len(rows)
        has_text = sum(map(rows.lengths, text_inputs(rows.inputs)), np.zeros(len(rows))) > 0
        cells = zip(*map(rows.table.cells, columns), strict=True)
        for key, own, usable in zip(input_keys(rows).tolist(), cells, has_text, strict=True):
            if usable and key not in known:
                kept.setdefault(key, dict(zip(columns, own, strict=True)))
        is_cut |= len(kept) > MOST_UNLABELLED
        kept = {key: kept[key] for key in sorted(kept)[:MOST_UNLABELLED]}
    if cfg.unlabelled:
        why = "that is the limit" if is_cut else "the others are empty, repeated or labelled"
        of_all = f" of {total:,}: {why}" * (len(kept) < total)
        log.info("It learns from %s%s.", counted(len(kept), "unlabelled row"), of_all)
    return _table(processor, name_of(cfg.unlabelled or []), list(kept.values()))


def _table(processor: Processor, source: str, rows: list[dict[str, object]]) -> Table:
    wanted = processor.wanted(labels=True)
    weights = [cfg.row_weights for cfg in processor.targets.values() if cfg.row_weights]
    header = list(dict.fromkeys([*wanted.required, *weights]))
    columns = [[row.get(name) for row in rows] for name in header]
    return Table(source, header, columns, list(range(1, len(rows) + 1)))
