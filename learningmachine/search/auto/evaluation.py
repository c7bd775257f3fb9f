"""Score the winner of a search on the test rows, or on a random sample if time is short."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass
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
from learningmachine.search.auto.survey import FEWEST_TEST_ROWS, KeyedTable
from learningmachine.storage.model_folder import load_model

log = logging.getLogger(__name__)

_FEWEST_SECONDS = 0.5  # nobody would give up part of the test to save less
_FIRST_ROWS, _SHARE_AT_ONCE = 100, 0.4


def predict_further_sets(
    folder: Path,
    task: Config,
    test_sets: dict[Key, list[KeyedTable]],
    ends_at: float,
    seconds_to_report_a_row: float,
) -> tuple[dict[Key, Predictions], dict[str, Any]]:
    """Return a stored model's predictions for the test and monitored rows, and notes on samples.

    Rows that it has learnt are left out. The others are scored in a random order until `ends_at`,
    which is by `time.monotonic`. The notes are for `metrics.json`.
    """
    model = load_model(folder, task)
    seen = SeenRows() if task.data.keep_seen else model.seen
    sources = {key: name_of(files) for key, files in task.data.labelled_sets.items()}
    sets = {key: _drop_learnt_rows(chunks, seen, sources[key]) for key, chunks in test_sets.items()}
    sizes = {key: sum(map(len, tables)) for key, tables in sets.items() if tables}
    predictions, notes = {}, dict[str, Any]()
    for key, size in list(sizes.items()):
        share = size / sum(sizes.values())
        seconds = max(_FEWEST_SECONDS, ends_at - time.monotonic()) * share
        turns = random_turns(sets[key], _group_column(model), task.training.seed)
        drawn = _Draw(sets[key], turns, time.monotonic() + seconds, seconds_to_report_a_row)
        predictions[key] = model.predictions_on(drawn).without_vectors()
        if drawn.rows < sizes.pop(key):
            log.info(
                "%s: there was time to score a random %s of its %s rows. `test` scores them all.",
                *(sources[key], f"{drawn.rows:,}", f"{size:,}"),
            )
            where = notes if key == TEST else notes.setdefault("monitor_samples", {})
            where["test_sample" if key == TEST else key[1]] = {"rows": drawn.rows, "of": size}
    return predictions, notes


@dataclass
class _Draw:
    """Yields rows by their `turns`, in parts that are sized by how long the last ones took."""

    tables: list[Table]
    turns: Array
    ends_at: float
    seconds_to_report_a_row: float
    rows: int = 0

    def __iter__(self) -> Iterator[Table]:
        ordered, began, wanted = np.sort(self.turns), time.monotonic(), _FIRST_ROWS
        cuts, last_turn = np.cumsum(list(map(len, self.tables)))[:-1], -1
        while self.rows < min(wanted, len(ordered)):
            turn = ordered[min(wanted, len(ordered)) - 1]
            is_drawn = (last_turn < self.turns) & (self.turns <= turn)
            yield from _chosen_rows(self.tables, np.split(is_drawn, cuts))
            self.rows, last_turn, now = self.rows + int(is_drawn.sum()), turn, time.monotonic()
            left = self.ends_at - now - self.rows * self.seconds_to_report_a_row
            more = left / ((now - began) / self.rows + self.seconds_to_report_a_row)
            further = int(_SHARE_AT_ONCE * more) if more > _FIRST_ROWS else 0
            is_nearly_done = len(ordered) - self.rows <= min(more, _FIRST_ROWS)
            wanted = max(FEWEST_TEST_ROWS, self.rows + (_FIRST_ROWS if is_nearly_done else further))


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


def random_turns(tables: list[Table], group_column: str | None, seed: int) -> Array:
    """Return each row's turn in a random order. The rows of a group share one."""
    groups = np.arange(sum(map(len, tables)))
    if group_column:
        names = [as_name(cell) for table in tables for cell in table.cells(group_column)]
        groups = np.unique(np.array(names, dtype=object), return_inverse=True)[1]
    return np.random.default_rng(seed).permutation(groups.max() + 1)[groups]


def _group_column(model: Model) -> str | None:
    """Return the column whose groups a metric may rank. Half a group would be easier to rank."""
    columns = (problem.target.cfg.group_by for problem in model.problems.values())
    return next(filter(None, columns), None)
