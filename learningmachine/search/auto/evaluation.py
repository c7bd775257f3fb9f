"""Score the winner of a search on the test rows, or on a random sample if time is short."""

import logging
import time
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.config.config import Config
from learningmachine.data.arrays import Array
from learningmachine.data.tables.cells import as_name
from learningmachine.data.tables.reader import name_of
from learningmachine.data.tables.table import Table
from learningmachine.dataset.builder import TEST, Key
from learningmachine.model.model import Model
from learningmachine.model.scores import Predictions
from learningmachine.model.seen_rows import SeenRows, report_copies
from learningmachine.search.auto.survey import KeyedTable
from learningmachine.storage.model_folder import load_model

log = logging.getLogger(__name__)

_FEWEST_ROWS = 500
_FEWEST_SECONDS = 1.0  # nobody would give up part of the test to save less


def predict_further_sets(
    folder: Path,
    task: Config,
    test_sets: dict[Key, list[KeyedTable]],
    ends_at: float,
    seconds_a_row: float,
) -> tuple[dict[Key, Predictions], dict[str, Any]]:
    """Return a stored model's predictions for the test and monitored rows, and notes on samples.

    Rows that it has learnt are left out. If the others cannot all be scored by `ends_at`, which is
    by `time.monotonic`, each set is cut to a random sample. The notes are for `metrics.json`.
    """
    model = load_model(folder, task)
    notes: dict[str, Any] = {}
    seen = SeenRows() if task.data.keep_seen else model.seen
    sources = {key: name_of(files) for key, files in task.data.labelled_sets.items()}
    sets = {key: _drop_learnt_rows(chunks, seen, sources[key]) for key, chunks in test_sets.items()}
    sets = {key: tables for key, tables in sets.items() if tables}
    sizes = {key: sum(map(len, tables)) for key, tables in sets.items()}
    affordable = max(_FEWEST_SECONDS, ends_at - time.monotonic()) / seconds_a_row
    for key, size in sizes.items():
        wanted = max(_FEWEST_ROWS, int(affordable * size / sum(sizes.values())))
        sets[key] = random_sample(sets[key], wanted, _group_column(model), task.training.seed)
        if (drawn := sum(map(len, sets[key]))) == size:
            continue
        log.info(
            "%s: there was time to score a random %s of its %s rows. `test` scores them all.",
            *(sources[key], f"{drawn:,}", f"{size:,}"),
        )
        if key == TEST:
            notes["test_sample"] = {"rows": drawn, "of": size}
        else:
            notes.setdefault("monitor_samples", {})[key[1]] = {"rows": drawn, "of": size}
    return {key: model.predictions_on(rows).without_vectors() for key, rows in sets.items()}, notes


def _drop_learnt_rows(chunks: list[KeyedTable], seen: SeenRows, source: str) -> list[Table]:
    """Return the rows that are no copies of training rows, and log how many are."""
    tables = _chosen_rows([c.table for c in chunks], [~seen.has_learnt(c.keys) for c in chunks])
    total = sum(len(chunk.table) for chunk in chunks)
    report_copies(source, total - sum(map(len, tables)), total)
    if not tables:
        log.warning("%s: every row is a copy of a training row, so none is left to score.", source)
    return tables


def _chosen_rows(tables: list[Table], masks: list[Array]) -> list[Table]:
    pairs = zip(tables, masks, strict=True)
    return [table.take(np.flatnonzero(mask).tolist()) for table, mask in pairs if mask.any()]


def random_sample(
    tables: list[Table], wanted: int, group_column: str | None, seed: int
) -> list[Table]:
    """Return `wanted` random rows in their order, and more only to keep the last group whole."""
    lengths = list(map(len, tables))
    if wanted >= sum(lengths):
        return tables
    groups = np.arange(sum(lengths))
    if group_column:
        names = [as_name(cell) for table in tables for cell in table.cells(group_column)]
        groups = np.unique(np.array(names, dtype=object), return_inverse=True)[1]
    turns = np.random.default_rng(seed).permutation(groups.max() + 1)[groups]
    is_drawn = turns <= np.sort(turns)[wanted - 1]
    return _chosen_rows(tables, np.split(is_drawn, np.cumsum(lengths)[:-1]))


def _group_column(model: Model) -> str | None:
    """Return the column whose groups a metric may rank. Half a group would be easier to rank."""
    columns = (problem.target.cfg.group_by for problem in model.problems.values())
    return next(filter(None, columns), None)
