"""A model at work. Validation, `test` and `predict` all go through it."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from learningmachine.config.sections import DataSection
from learningmachine.data.examples import Batch, evaluation_order
from learningmachine.data.ragged import Arrays, Columns, concatenate
from learningmachine.data.reading import Source
from learningmachine.data.table import Table
from learningmachine.pipeline.codec import Chunk, Codec
from learningmachine.pipeline.corpus import read_inputs, read_labelled
from learningmachine.pipeline.scores import Scorecard, Scores
from learningmachine.problems.problem import Rendering


class Predictor(Protocol):
    """Maps arrays to arrays."""

    def run(self, batch: Batch) -> dict[str, Arrays]:
        """Each target's outputs."""

    def step(self, target: str, state: Arrays) -> Arrays:
        """One step of a head that generates."""


@dataclass(frozen=True)
class Model:
    """A codec, and the network that it feeds."""

    codec: Codec
    predictor: Predictor

    def evaluate(self, source: Source, settings: DataSection) -> Scores:
        """The scores on labelled rows."""
        chunks = read_labelled(source, settings, self.codec)
        return self.score(self.codec.encode(rows, labels=True) for rows in chunks)

    def score(self, chunks: Iterable[Chunk]) -> Scores:
        """The scores on rows that are already encoded."""
        card = Scorecard(self.codec)
        for chunk in chunks:
            for target, decoded in self.decode(chunk, card).items():
                outcome = self.codec.problems[target].outcome(chunk.gold[target], decoded)
                card.boards[target].update(outcome)
        return card.compute()

    def predict(self, source: Source, settings: DataSection, how: Rendering) -> Iterator[Table]:
        """The rows with their predictions, a chunk at a time."""
        for rows in read_inputs(source, settings, self.codec):
            # A table with no rows still gets its header, from the answer to an empty row.
            asked = rows if len(rows) else rows.parse(rows.table.blank_row(), rows.inputs)[0]
            added = {}
            for target, decoded in self.decode(self.codec.encode(asked, labels=False)).items():
                columns = self.codec.problems[target].render(decoded, asked, how)
                added |= {self.codec.key(target, k): c[: len(rows)] for k, c in columns.items()}
            yield rows.table.with_columns(added)

    def decode(self, chunk: Chunk, card: Scorecard | None = None) -> dict[str, Any]:
        """Each target's answers, in the order of the rows. The losses go to `card`."""
        collected: dict[str, list[Columns]] = defaultdict(list)
        batches = list(evaluation_order(chunk.examples.sizes))
        for indices in batches:
            for target, outputs in self.predictor.run(chunk.examples.batch(indices)).items():
                if card:
                    card.count_loss(target, outputs)
                step = functools.partial(self.predictor.step, target)
                collected[target].append(self.codec.problems[target].collect(outputs, step))
        places = np.argsort(np.concatenate(batches))
        return {
            target: problem.decode(
                {key: column[places] for key, column in concatenate(collected[target]).items()},
                chunk.rows,
                chunk.windows,
            )
            for target, problem in self.codec.problems.items()
        }
