"""A model at work. Validation, `test` and `predict` all go through it, and none changes it."""

import copy
import functools
import logging
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.sections import DataSection, InputSection
from learningmachine.data.arrays import Array, Arrays, Columns, concatenate, unit_rows
from learningmachine.data.examples import Batch, evaluation_order
from learningmachine.data.rows import Rows
from learningmachine.data.tables.cells import as_name
from learningmachine.data.tables.reader import Source, name_of
from learningmachine.data.tables.table import Table, TaggedColumns
from learningmachine.errors import UserError
from learningmachine.model.corpus import read_inputs, read_labelled
from learningmachine.model.explanations import explanations
from learningmachine.model.fitter_choice import FitterChoice, choose_fitter
from learningmachine.model.novelty import FEWEST_HELD_OUT, NOVEL, Novelty, Signs
from learningmachine.model.processor import EMBEDDING, Chunk, Processor
from learningmachine.model.scores import (
    Answered,
    Calibration,
    Predictions,
    Scores,
    calibrated,
    score,
    summed_loss,
)
from learningmachine.model.seen_rows import SeenRows, unseen_rows
from learningmachine.problems.capabilities import (
    Described,
    Explainable,
    Generative,
    Pretokenized,
    Ranking,
    Searching,
    Selective,
    Windowed,
)
from learningmachine.problems.classification import Classification
from learningmachine.problems.labels import NO_FIXED_LABELS, logarithm
from learningmachine.problems.metrics.metric import MetricCollection, reported_metrics
from learningmachine.problems.problem import PredictOptions, Problem

log = logging.getLogger(__name__)

Map = Callable[[Callable[[Array], Any], list[Array]], Iterable[Any]]
"""Maps a function over batches. Several processes can each take a part of them."""
_ROWS_KEPT_IN_MEMORY = 25_000
_FEWEST_CLASSES = 3  # two scores have no direction but their sign
_ROWS_WATCHED, _FEWEST_NOVEL, _FAR_MORE_NOVEL = 256, 5, 0.15


class Predictor(Protocol):
    """Fitted weights, which map a batch's arrays to each target's."""

    def run(self, batch: Batch) -> dict[str, Arrays]:
        """Each target's outputs."""

    def step(self, target: str, state: Arrays) -> Arrays:
        """One step of a head that generates."""


@dataclass(frozen=True)
class Model:
    """A processor, the weights that it feeds, and a calibration of their answers."""

    config: Config
    processor: Processor
    predictor: Predictor
    calibration: Calibration = field(default_factory=dict)
    novelty: Novelty | None = None
    quantized: Arrays | None = None
    """For a model that was compressed and is not yet stored, its weights in 8 bits."""

    @functools.cached_property
    def fitter(self) -> FitterChoice:
        """How its weights were fitted. For a blend, those of the first member."""
        return choose_fitter(self.config)

    @functools.cached_property
    def problems(self) -> Mapping[str, Problem]:
        """The processor's, under the calibration."""
        return calibrated(self.processor, self.calibration).problems

    @property
    def members(self) -> "tuple[Model, ...]":
        """The models that answer for it: itself, unless it is a blend."""
        return (self,)

    def scored_by(self, target: str, metrics: list[str], named_at: str) -> Self:
        """Under other metrics. A label that it lacks then counts as wrong, and is no bad row."""
        problem = copy.copy(self.processor.problems[target])
        cfg = replace(problem.target.cfg, metrics=metrics)
        problem.target = replace(problem.target, cfg=cfg, metrics_place=named_at)
        if isinstance(problem, Described):
            problem.fixed = NO_FIXED_LABELS
        MetricCollection(
            problem, reported_metrics(problem)
        )  # which refuses one that does not apply
        problems = {**self.processor.problems, target: problem}
        return replace(self, processor=replace(self.processor, problems=problems))

    def with_metrics(self, names: Sequence[str], named_at: str) -> Self:
        """Return the model under other metrics, if any are named.

        Among several targets, a name is written `TARGET.METRIC`, or is for the first target.
        """
        by_target: dict[str, list[str]] = defaultdict(list)
        for name in names:
            targets = (t for t in self.problems if name.startswith(f"{t}."))
            target = next(targets, next(iter(self.problems)))
            by_target[target].append(name.removeprefix(f"{target}."))
        model = self
        for target, metrics in by_target.items():
            model = model.scored_by(target, metrics, named_at)
        return model

    @functools.cached_property
    def seen(self) -> SeenRows:
        """The rows that any of its members was trained on."""
        return functools.reduce(operator.or_, (member.processor.seen for member in self.members))

    def rows_to_score(self, source: Source, cfg: DataSection) -> Iterator[Rows]:
        """Read labelled rows, but no copies of its training rows, which would flatter it."""
        seen = SeenRows() if cfg.keep_seen else self.seen
        return unseen_rows(read_labelled(source, cfg, self.processor), seen, name_of(source))

    def evaluate(self, source: Source, cfg: DataSection) -> Scores:
        """The scores on labelled rows."""
        rows = self.rows_to_score(source, cfg)
        chunks = (self.processor.encode(own, labels=True) for own in rows)
        return score(self.predictions(chunks), self.calibration, keep_nan=False)

    def predictions_on(self, tables: Iterable[Table]) -> Predictions:
        """The answers on labelled rows that have passed their checks."""
        rows = (Rows.parse(table, self.processor.inputs)[0] for table in tables)
        return self.predictions(self.processor.encode(own, labels=True) for own in rows)

    def predictions(self, chunks: Iterable[Chunk], share: Map = map) -> Predictions:
        """The answers on encoded, labelled rows. They are computed as they are read."""
        processor = self.processor.open_to_new_labels()

        def answers() -> Iterator[Answered]:
            count = 0
            for chunk in chunks:
                answered = self._answered(chunk, processor.problems, share)
                count += len(chunk.rows)
                if chunk.reread and count > _ROWS_KEPT_IN_MEMORY:
                    answered = answered._replace(rows=chunk.reread)
                yield answered

        return Predictions(processor, answers())

    def _answered(self, chunk: Chunk, problems: Mapping[str, Problem], share: Map) -> Answered:
        decoded, losses = self.decode(chunk, PredictOptions(), share)
        gold = {name: problem.gold(chunk.rows) for name, problem in problems.items()}
        groups = {name: _groups(problem, chunk.rows) for name, problem in problems.items()}
        rows = chunk.rows  # the examples need not stay in memory with them
        in_memory = functools.partial(_unchanged, rows)  # unlike a lambda, this can be pickled
        return Answered(in_memory, gold, decoded, groups, losses, self.familiar(rows, decoded))

    def familiar(self, rows: Rows, decoded: dict[str, Any]) -> dict[str, Array]:
        """For each target that abstains, which labelled rows are not too novel for it."""
        choosy = list(filter(abstains, self.problems.values()))
        novelty = self.novelty_of(rows, decoded, np.arange(len(rows))) if choosy else None
        if novelty is None:
            return {}
        return {own.name: novelty[own.labelled(rows)] < NOVEL for own in choosy}

    def novelty_of(self, rows: Rows, decoded: dict[str, Any], some: Array) -> Array | None:
        """For some of the rows, the share of held-out rows that were closer to training."""
        return self.novelty.shares(self.signs(rows, decoded, some)) if self.novelty else None

    def signs(self, rows: Rows, decoded: dict[str, Any], some: Array) -> Signs:
        """What the novelty of some of the rows goes by."""
        assert self.novelty
        searches = (own for own in self.problems.values() if isinstance(own, Searching))
        best = next((own.best_scores(decoded[own.name], some) for own in searches), None)
        signs = self.novelty.signs(rows[some], self.outline_vectors(decoded, some), best)
        if (chances := self._chances(decoded, some)) is None:
            return signs
        ranked = np.sort(chances, axis=1)
        return signs._replace(
            doubt=logarithm(ranked[:, :-1].sum(axis=1)) - logarithm(ranked[:, -1])
        )

    def outline_vectors(self, decoded: dict[str, Any], some: Array) -> Array | None:
        """Some rows' vectors at length 1: the network's, or else their scores for the classes."""
        if EMBEDDING in decoded:
            return unit_rows(decoded[EMBEDDING][some])
        if (chances := self._chances(decoded, some)) is None:
            return None
        scores = logarithm(chances)
        return unit_rows(scores - scores.mean(axis=1, keepdims=True))

    def _chances(self, decoded: dict[str, Any], some: Array) -> Array | None:
        """The probabilities of the classes, if there are enough to tell a novel row by."""
        classes = (name for name, own in self.problems.items() if isinstance(own, Classification))
        chances = next((decoded[name][some] for name in classes), None)
        return chances if chances is not None and chances.shape[1] >= _FEWEST_CLASSES else None

    def predict(self, source: Source, cfg: DataSection, options: PredictOptions) -> Iterator[Table]:
        """The rows with their predictions, a chunk at a time."""
        problems, inputs = self.problems.values(), self.inputs_for(options)
        tokenised = self.processor.tokenised_columns
        tagged = [
            TaggedColumns(
                inputs[own.input].column, own.column, self.processor.key(own.name, "prediction")
            )
            for own in problems
            if isinstance(own, Pretokenized)
        ]
        watched = novel = 0.0
        for rows in read_inputs(source, cfg, self.processor.wanted(labels=False), inputs):
            table = replace(rows.table, tokenised=tokenised, tagged=tagged)
            columns, novelty = self._answer(rows, options, watching=True)
            if novelty is not None:
                watched, novel = watched + len(rows), novel + len(rows) * (novelty >= NOVEL).mean()
            yield table.with_columns(columns)
        if novel >= max(_FEWEST_NOVEL, _FAR_MORE_NOVEL * watched):
            log.warning(
                "%s: about %.0f%% of these rows are unlike the training data, against %.0f%% in"
                " validation, so expect lower scores. `--novelty` says which.",
                *(name_of(source), 100 * novel / watched, 100 * (1 - NOVEL)),
            )

    @functools.cached_property
    def options(self) -> set[str]:
        """Those of `PredictOptions` that apply."""
        own = {name for problem in self.problems.values() for name in problem.predict_options}
        return own | ({"novelty"} if any(member.novelty for member in self.members) else set())

    def inputs_for(self, options: PredictOptions) -> Mapping[str, InputSection]:
        """How to read the inputs under some options, all of which must apply."""
        problems, inputs = self.problems.values(), self.processor.inputs
        for option in options.asked:
            if option == "novelty" and option not in self.options:
                raise UserError(
                    "this model cannot tell novel rows: it is an older or a tiny one, or fewer than"
                    f" {FEWEST_HELD_OUT} labelled rows validated it. Train it with more, or leave"
                    " novelty out."
                )
            if option not in self.options:
                kinds = " and ".join(dict.fromkeys(problem.kind for problem in problems))
                raise UserError(f"{option} does not apply to {kinds}. Leave it out.")
        for problem in problems:
            if options.tokenize and isinstance(problem, Pretokenized):
                inputs = problem.inputs_for_raw_text(inputs)
        return inputs

    def answer(self, rows: Rows, options: PredictOptions) -> dict[str, list[Any]]:
        """The columns that a prediction adds to some rows."""
        return self._answer(rows, options)[0]

    def _answer(
        self, rows: Rows, options: PredictOptions, *, watching: bool = False
    ) -> tuple[dict[str, list[Any]], Array | None]:
        """Those, and the novelty of all rows where it is needed, or of some if `watching`."""
        # A table with no rows still gets its header, from the answer to an empty row.
        asked = rows if len(rows) else rows.parse(rows.table.blank_row(), rows.inputs)[0]
        problems, key = self.problems, self.processor.key
        for problem in problems.values():
            if isinstance(problem, Pretokenized) and not options.pretokenized:
                asked = problem.tokenize_raw_rows(asked)

        def decode(some: Rows) -> dict[str, Any]:
            return self.decode(self.processor.encode(some, labels=False), options)[0]

        decoded = decode(asked)
        columns = {
            name: own.render(decoded[name], asked, options) for name, own in problems.items()
        }
        if options.explain:
            explained = {
                name: own for name, own in problems.items() if isinstance(own, Explainable)
            }
            for name, column in explanations(asked, decoded, explained, decode).items():
                columns[name]["explanation"] = column
        added = {key(t, name): column for t, own in columns.items() for name, column in own.items()}
        for name, problem in problems.items():
            if isinstance(problem, Ranking) and (scores := problem.ranking_scores(decoded[name])):
                added[key(name, "score")] = scores
        choosy = [key(own.name, "accepted") for own in filter(abstains, problems.values())]
        step = 1 if options.novelty or choosy else -(-len(asked) // _ROWS_WATCHED)
        novelty = None
        if watching or options.novelty or choosy:
            novelty = self.novelty_of(asked, decoded, np.arange(0, len(asked), step))
        if novelty is not None:
            added |= {name: (added[name] & (novelty < NOVEL)).tolist() for name in choosy}
            added |= {"novelty": novelty.round(4).tolist()} if options.novelty else {}
        return {name: column[: len(rows)] for name, column in added.items()}, novelty

    def vectors(self, rows: Rows) -> Array | None:
        """`[rows, features]`, if the network has a vector for a whole text."""
        _, windows, examples, _ = self.processor.encode(rows, labels=False)
        batches = list(evaluation_order(examples.sizes, self.config.training.eval_batch_size))
        parts = []
        for indices in batches:
            if not (outputs := self.predictor.run(examples.batch(indices)).get(EMBEDDING)):
                return None
            parts.append(outputs["vector"])
        vectors = np.concatenate(parts)[np.argsort(np.concatenate(batches))]
        return windows.mean_by_row(vectors).astype(np.float32)

    def decode(
        self, chunk: Chunk, options: PredictOptions, share: Map = map
    ) -> tuple[dict[str, Any], dict[str, Array]]:
        """Each target's answers in the order of the rows, and its summed loss.

        Any vectors of the rows stand beside the answers, under `EMBEDDING`.
        """
        batches = list(evaluation_order(chunk.examples.sizes, self.config.training.eval_batch_size))
        places = np.argsort(np.concatenate(batches))
        runs = list(share(functools.partial(self._run, chunk, options), batches))
        decoded, losses = {}, {}
        for name, problem in self.problems.items():
            stacked = concatenate([batch[name][0] for batch in runs])
            in_order = {key: column[places] for key, column in stacked.items()}
            decoded[name] = problem.decode(in_order, chunk.rows, chunk.windows)
            losses[name] = np.sum([batch[name][1] for batch in runs], axis=0)
        if EMBEDDING in runs[0]:
            vectors = np.concatenate([batch[EMBEDDING][0]["vector"] for batch in runs])
            decoded[EMBEDDING] = chunk.windows.mean_by_row(vectors[places])
        return decoded, losses

    def _run(
        self, chunk: Chunk, options: PredictOptions, indices: Array
    ) -> dict[str, tuple[Columns, Array]]:
        """For each target: what a batch leaves to decode, and its summed loss."""
        results = {}
        by_target = self.predictor.run(chunk.examples.batch(indices))
        for name, problem in self.problems.items():
            columns = outputs = by_target.get(name, {})  # a lexical search has no head
            if isinstance(problem, Generative):
                columns = problem.generate(
                    outputs, functools.partial(self.predictor.step, name), options
                )
            elif isinstance(problem, Windowed):
                columns = problem.collect(outputs)
            results[name] = columns, summed_loss(outputs)
        if EMBEDDING in by_target:
            results[EMBEDDING] = by_target[EMBEDDING], np.zeros(2)
        return results


def abstains(problem: Problem) -> bool:
    """Whether it says which of its answers are accepted."""
    return isinstance(problem, Selective) and problem.abstains


def _unchanged(rows: Rows) -> Rows:
    return rows


def _groups(problem: Problem, rows: Rows) -> Array | None:
    """The group of each labelled row, if the target has groups."""
    if isinstance(problem, Searching):
        names = problem.questions(rows)
    elif column := problem.target.cfg.group_by:
        names = list(map(as_name, rows.table.cells(column)))
    else:
        return None
    return np.array(names, dtype=object)[problem.labelled(rows)]
