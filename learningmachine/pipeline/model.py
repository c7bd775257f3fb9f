"""A model at work. Validation, `test` and `predict` all go through it."""

import functools
import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from learningmachine.config.sections import DataSection, InputSection
from learningmachine.data.arrays.examples import Batch, evaluation_order
from learningmachine.data.arrays.ragged import Array, Arrays, Columns, concatenate
from learningmachine.data.rows import Rows
from learningmachine.data.tables.sources import Source
from learningmachine.data.tables.table import Table, as_name
from learningmachine.errors import UserError
from learningmachine.pipeline.codec import Chunk, Codec
from learningmachine.pipeline.corpus import read_inputs, read_labelled
from learningmachine.pipeline.explaining import explanations
from learningmachine.pipeline.scores import LOSS_KEYS, Scorecard, Scores
from learningmachine.problems.problem import Rendering

log = logging.getLogger(__name__)

_ROWS_KEPT = 25_000


class Answered(NamedTuple):
    """Some rows, with each target's right answers and the model's."""

    rows: Rows
    gold: dict[str, Any]
    decoded: dict[str, Any]


class Predictor(Protocol):
    """Maps arrays to arrays."""

    def run(self, batch: Batch) -> dict[str, Arrays]:
        """Each target's outputs."""

    def step(self, target: str, state: Arrays) -> Arrays:
        """One step of a head that generates."""


@dataclass(frozen=True)
class Model:
    """A codec, and the network that it feeds.

    `share` maps a function over batches. Several processes can each take a part of them.
    """

    codec: Codec
    predictor: Predictor
    share: Callable[[Callable[[Array], Any], list[Array]], Iterable[Any]] = map

    def evaluate(self, source: Source, settings: DataSection) -> Scores:
        """The scores on labelled rows. An export has no loss, nor have labels that are all new."""
        chunks = read_labelled(source, settings, self.codec)
        scores = self.score(self.codec.encode(rows, labels=True) for rows in chunks)
        losses = ["loss", *(self.codec.key(target, "loss") for target in self.codec.problems)]
        return {n: s for n, s in scores.items() if n not in losses or not math.isnan(s)}

    def score(
        self, chunks: Iterable[Chunk], *, tune: bool = False, keep: list[Answered] | None = None
    ) -> Scores:
        """The scores on encoded rows. With `tune`, thresholds are first chosen on these rows.

        The answers of the first chunks go to `keep`.
        """
        card, problems = Scorecard(self.codec), self.codec.problems
        waiting: dict[str, list[Any]] = {n: [] for n, p in problems.items() if tune and p.tunes}

        def count(target: str, gold: Any, decoded: Any, groups: Array | None) -> None:
            outcome = problems[target].outcome(gold, decoded)
            card.boards[target].update(replace(outcome, groups=groups))

        for chunk in chunks:
            answered = Answered(chunk.rows, chunk.gold, self.decode(chunk, Rendering(), card))
            if keep is not None and sum(len(earlier.rows) for earlier in keep) < _ROWS_KEPT:
                keep.append(answered)
            for target, decoded in answered.decoded.items():
                answers = (chunk.gold[target], decoded, self.groups(target, chunk.rows))
                if target in waiting:
                    waiting[target].append(answers)
                else:
                    count(target, *answers)
        for target, kept in waiting.items():
            problem = problems[target]
            problem.state = problem.state | problem.tune([answers[:2] for answers in kept])
            for answers in kept:
                count(target, *answers)
        return card.compute()

    def predict(self, source: Source, settings: DataSection, how: Rendering) -> Iterator[Table]:
        """The rows with their predictions, a chunk at a time."""
        problems, inputs = self.codec.problems, self.inputs_for(how)
        tokenised = [keys.column for keys in inputs.values()]
        tokenised += [problem.column for problem in problems.values() if problem.tokenised]

        doubting = [] if how.tokenize else list(problems.values())
        for rows in read_inputs(source, settings, self.codec.wanted(labels=False), inputs):
            for doubt in filter(None, [problem.input_warning(rows) for problem in doubting]):
                log.warning("%s: %s", rows.table.source, doubt)
                doubting = []
            yield replace(rows.table, tokenised=tokenised).with_columns(self.answer(rows, how))

    def inputs_for(self, how: Rendering) -> dict[str, InputSection]:
        """How to read the inputs under some options, all of which must apply."""
        problems, inputs = self.codec.problems.values(), self.codec.config.inputs
        for option in how.asked:
            if not any(option in problem.renders for problem in problems):
                kinds = " and ".join(dict.fromkeys(problem.kind for problem in problems))
                raise UserError(f"{option} does not apply to {kinds}. Leave it out.")
        for problem in problems if how.tokenize else []:
            inputs = problem.inputs_for_raw_text(inputs)
        return inputs

    def answer(self, rows: Rows, how: Rendering) -> dict[str, list[Any]]:
        """The columns that a prediction adds to some rows."""
        # A table with no rows still gets its header, from the answer to an empty row.
        asked = rows if len(rows) else rows.parse(rows.table.blank_row(), rows.inputs)[0]
        problems = self.codec.problems

        def decode(some: Rows) -> dict[str, Any]:
            return self.decode(self.codec.encode(some, labels=False), how)

        decoded = decode(asked)
        columns = {
            name: problem.render(decoded[name], asked, how) for name, problem in problems.items()
        }
        if how.explain:
            explained = {name: p for name, p in problems.items() if "explain" in p.renders}
            for name, column in explanations(asked, decoded, explained, decode).items():
                columns[name]["explanation"] = column
        added = {
            self.codec.key(t, n): column for t, own in columns.items() for n, column in own.items()
        }
        for name, problem in problems.items():
            if (scores := problem.ranking_scores(decoded[name])) is not None:
                added[self.codec.key(name, "score")] = scores
        return {name: column[: len(rows)] for name, column in added.items()}

    def require_a_tag_per_token(self, how: Rendering) -> None:
        """Refuse predictions that cannot be written with a line for each token."""
        kinds = [problem.kind for problem in self.codec.problems.values()]
        if "tagging" not in kinds or how.entities or how.tokenize:
            raise UserError(
                "CoNLL holds only the tags of text that is already tokenised, and no entities."
                " Write .tsv or .jsonl."
            )

    def decode(self, chunk: Chunk, how: Rendering, card: Scorecard | None = None) -> dict[str, Any]:
        """Each target's answers, in the order of the rows. The losses go to `card`."""
        collected: dict[str, list[Columns]] = defaultdict(list)
        batch_size = self.codec.config.training.eval_batch_size
        batches = list(evaluation_order(chunk.examples.sizes, batch_size))
        for answers in self.share(lambda rows: self._run(chunk.examples.batch(rows), how), batches):
            for target, (losses, columns) in answers.items():
                if card and losses:
                    card.count_loss(target, losses)
                collected[target].append(columns)
        places = np.argsort(np.concatenate(batches))
        return {
            target: problem.decode(
                {key: column[places] for key, column in concatenate(collected[target]).items()},
                chunk.rows,
                chunk.windows,
            )
            for target, problem in self.codec.problems.items()
        }

    def _run(self, batch: Batch, how: Rendering) -> dict[str, tuple[Arrays, Columns]]:
        """Each target's losses, and what it needs to decode."""
        return {
            target: (
                {key: outputs[key] for key in LOSS_KEYS if key in outputs},
                self.codec.problems[target].collect(
                    outputs, functools.partial(self.predictor.step, target), how
                ),
            )
            for target, outputs in self.predictor.run(batch).items()
        }

    def groups(self, target: str, rows: Rows) -> Array | None:
        """The group of each labelled row, if the target has groups."""
        if not (column := self.codec.config.targets[target].group_by):
            return None
        names = np.array(list(map(as_name, rows.table.cells(column))), dtype=object)
        return names[self.codec.problems[target].labelled(rows)]
