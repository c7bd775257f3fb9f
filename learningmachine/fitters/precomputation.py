"""Compute the output of a layer that never changes once, and keep it beside the encoded rows."""

import hashlib
import logging
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from learningmachine.console import progress_bar
from learningmachine.data.arrays import (
    Arrays,
    Column,
    Columns,
    Ragged,
    concatenate,
    split_into_blocks,
)
from learningmachine.data.examples import Name, Part, evaluation_order, write_columns
from learningmachine.dataset.dataset import Dataset
from learningmachine.dataset.encoded_rows import EncodedRows
from learningmachine.encoders.frozen_layer import COMPUTED
from learningmachine.model.plan import Node
from learningmachine.storage.cache import cached

log = logging.getLogger(__name__)

_POSITIONS_AT_ONCE = 2**16


def precompute(
    dataset: Dataset, node: Node, weights: Arrays, run: Callable[[Arrays], Column]
) -> None:
    """Have the sets give a layer's output in place of its input. `run` computes it for a batch."""
    digest, part = hashlib.sha256(), Part("inputs", node.id)
    for array in weights.values():
        digest.update(np.ascontiguousarray(array).data)

    def build(folder: Path) -> None:
        log.info("The layer %s is frozen, so its output is computed once.", node.id)
        with progress_bar(
            total=sum(len(rows.sizes) for rows in dataset.sets), unit="example"
        ) as bar:
            for number, rows in enumerate(dataset.sets):
                (folder / str(number)).mkdir()
                write_columns(folder / str(number), _outputs(rows, part, run, bar.update))

    # By what the layer is given, so that models which differ in other layers share the entry.
    key = [digest.hexdigest(), node.options, [rows.digest_of(part) for rows in dataset.sets]]
    dataset.entries.append(cached(dataset.cache, key, build))
    for number, rows in enumerate(dataset.sets):
        rows.replace(part, dataset.entries[-1] / str(number), _collate)


def _outputs(
    rows: EncodedRows, part: Part, run: Callable[[Arrays], Column], count: Callable[[int], object]
) -> Iterator[dict[Name, Column]]:
    """Yield the layer's output for each example, a block at a time."""
    for block in split_into_blocks(rows.sizes + 1, _POSITIONS_AT_ONCE):
        examples, outputs = rows.take(block).only(part), []
        batches = list(evaluation_order(examples.sizes))
        for indices in batches:
            outputs.append({COMPUTED: run(examples.batch(indices).inputs[part.name])})
            count(len(indices))
        yield {(COMPUTED,): concatenate(outputs)[COMPUTED][np.argsort(np.concatenate(batches))]}


def _collate(columns: Columns) -> Arrays:
    column = columns[COMPUTED]
    if isinstance(column, Ragged):
        return {COMPUTED: column.padded(), "mask": column.mask()}
    return columns
