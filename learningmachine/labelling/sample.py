"""The random sample that scores the model: the test rows of a `Split` of the table."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from learningmachine.config.loader import load_config
from learningmachine.config.sections import DataSection
from learningmachine.data.row_keys import NO_KEY
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table
from learningmachine.data.task import Task
from learningmachine.dataset.group_columns import find_group_columns
from learningmachine.dataset.split import TEST, Split, SplitKeys
from learningmachine.labelling.answers import SavedAnswer
from learningmachine.labelling.journal import Journal
from learningmachine.labelling.pool import Pool
from learningmachine.model.corpus import link_keys
from learningmachine.model.processor import Processor

ONE_IN = 7
"""One group in seven is held out, and every seventh question comes from those groups."""
FEWEST_TESTS = 10


def group_columns_of(path: Path, settings: DataSection, task: Task, journal: Journal) -> list[str]:
    """Return the columns of `data.group_by`, or those that the log's answers had, or find them."""
    if settings.group_by is not None:
        return settings.group_columns
    if any(event["do"] == "answer" for event in journal.events):
        return journal.group_columns
    return find_group_columns(replace(settings, train=path), _text_processor(task), labelled=False)


class Sample:
    """The texts that are held out from the model, in whole groups.

    A group with answers stays on the side of its first one, however the table has changed since.
    """

    def __init__(self, pool: Pool, answers: dict[str, SavedAnswer]) -> None:
        keys, split = _split(pool, answers)
        pairs = zip(keys, split.groups.tolist(), strict=True)
        self.groups = {key: group for key, group in pairs if key}
        """The group of each text, by its key."""
        unlabelled = sorted(pool.texts.keys() - pool.given.keys())  # by hash, and so at random
        drawn = set(split.groups[split.roles == TEST].tolist())
        # A group that the table has labelled in full has nothing to ask, so it may as well teach.
        is_held = {self.groups[key]: self.groups[key] in drawn for key in unlabelled}
        is_held |= {self.groups[key]: saved.is_random for key, saved in reversed(answers.items())}
        self.held_out = {key for key, group in self.groups.items() if is_held.get(group)}
        self.random = [key for key in unlabelled if key in self.held_out]
        self.others = [key for key in unlabelled if key not in self.held_out]

    def hold_out_all(self) -> None:
        """Make every text a part of the random sample."""
        self.held_out = set(self.groups)
        self.random, self.others = sorted([*self.random, *self.others]), []


def _split(pool: Pool, answers: Mapping[str, SavedAnswer]) -> tuple[list[str], Split]:
    """Return the key of each row, and their split. Answers whose row is gone count as rows."""
    task = pool.task
    gone = {key: saved.text for key, saved in answers.items() if key not in pool.texts}
    parts = [*pool.keyed_tables()]
    parts.append((Table("", [task.input], [[*gone.values()]], [0] * len(gone)), [*gone]))
    processor = replace(_text_processor(task), group_by=pool.group_columns)
    keys = [key for _, of_table in parts for key in of_table]
    # Keys need no tokens, so the rows are not parsed.
    links = np.concatenate([link_keys(Rows(t, {}, processor.inputs), processor) for t, _ in parts])
    split = Split.of(SplitKeys(np.zeros(len(keys), np.int64), links, links[:, 0]))
    # A document's id outlasts a change of its texts, so the id is drawn where there is one.
    lots = np.array([int(key or "0", 16) for key in keys], np.uint64)
    if pool.group_columns:
        lots = np.where(links[:, 1] == NO_KEY, lots, links[:, 1].astype(np.uint64))
    return keys, split.with_stable_test(lots, ONE_IN)


def _text_processor(task: Task) -> Processor:
    """Return a processor that reads the texts. As one for spans, it compares no labels."""
    inputs, target = {"text": {"column": task.input}}, {"column": task.target}
    keys = {"data": {}, "inputs": inputs, "problem": "spans", "target": target}
    return Processor.for_reading(load_config(keys))
