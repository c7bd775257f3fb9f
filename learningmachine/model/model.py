"""The `Model`, which scores and predicts rows. Validation, `test` and `predict` all use it."""

import copy
import functools
import logging
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from learningmachine import user_cache
from learningmachine.config.config import Config
from learningmachine.config.sections import DataSection, InputSection
from learningmachine.data.arrays import Array, Arrays, Columns, concatenate, unit_rows
from learningmachine.data.examples import Batch, evaluation_order
from learningmachine.data.rows import Rows
from learningmachine.data.tables.cells import as_name
from learningmachine.data.tables.reader import Source, name_of, read_tables
from learningmachine.data.tables.table import Table, TaggedColumns
from learningmachine.errors import UserError
from learningmachine.model.corpus import parse_inputs, read_labelled
from learningmachine.model.drift import Tally, drift_warnings
from learningmachine.model.explanations import explain_rows
from learningmachine.model.fitter_choice import FitterChoice, choose_fitter, has_encoder
from learningmachine.model.linear import LinearPredictor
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
    Labelled,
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
from learningmachine.problems.spans import Spans

log = logging.getLogger(__name__)

Map = Callable[[Callable[[Array], Any], list[Array]], Iterable[Any]]
"""Maps a function over batches. Several processes can each take a part of them."""
_ROWS_KEPT_IN_MEMORY = 25_000
_LINEAR_BATCH_SIZE = 1024  # sparse rows are not padded, so long texts need no smaller batches
_FEWEST_CLASSES = 3  # two scores have no direction but their sign
_NOVELTY_SAMPLE_SIZE = 1024  # rows of each chunk, to warn of unfamiliar data


class Answers(NamedTuple):
    """The columns to add to some rows, and their counts."""

    columns: dict[str, list[Any]]
    tally: Tally


Answerer = Callable[[Iterator[Table]], Iterator[tuple[Table, Answers]]]


class Predictor(Protocol):
    """Fitted weights, which map a batch's arrays to each target's."""

    def run(self, batch: Batch) -> dict[str, Arrays]:
        """Run the weights on a batch, and return each target's outputs."""

    def step(self, target: str, state: Arrays) -> Arrays:
        """Run one decoding step of a generating head, and return its next state."""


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
        """The kind of fitter that gave the weights. For a blend, that of the first member."""
        return choose_fitter(self.config)

    @property
    def is_neural(self) -> bool:
        """Whether a network or a pretrained encoder reads the texts."""
        return self.fitter.needs_torch or has_encoder(self.config)

    @functools.cached_property
    def problems(self) -> Mapping[str, Problem]:
        """Each target's problem, with the calibration applied."""
        return calibrated(self.processor, self.calibration).problems

    @property
    def members(self) -> "tuple[Model, ...]":
        """The members of a blend. A single model is its only member."""
        return (self,)

    def scored_by(self, target: str, metrics: list[str], named_at: str) -> Self:
        """Return the model with other metrics for a target.

        A label that the model lacks then counts as a wrong answer, and not as a bad row.
        """
        problem = copy.copy(self.processor.problems[target])
        cfg = replace(problem.target.cfg, metrics=metrics)
        problem.target = replace(problem.target, cfg=cfg, metrics_place=named_at)
        if isinstance(problem, Described | Spans):
            problem.fixed = NO_FIXED_LABELS
        MetricCollection(problem, reported_metrics(problem))  # refuses metrics that do not apply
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
        """The rows that any member of the model was trained on."""
        return functools.reduce(operator.or_, (member.processor.seen for member in self.members))

    def rows_to_score(self, source: Source, cfg: DataSection) -> Iterator[Rows]:
        """Read labelled rows, without copies of training rows, which would inflate the scores."""
        seen = SeenRows() if cfg.keep_seen else self.seen
        return unseen_rows(read_labelled(source, cfg, self.processor), seen, name_of(source))

    def evaluate(self, source: Source, cfg: DataSection) -> Scores:
        """Read labelled rows, and return the model's scores on them."""
        labelled = self.rows_to_score(source, cfg)
        chunks = (self.processor.encode(rows, labels=True) for rows in labelled)
        return score(self.predictions(chunks), self.calibration, keep_nan=False)

    def predictions_on(self, tables: Iterable[Table]) -> Predictions:
        """Return the predictions for labelled tables whose rows have passed their checks."""
        parsed = (Rows.parse(table, self.processor.inputs)[0] for table in tables)
        return self.predictions(self.processor.encode(rows, labels=True) for rows in parsed)

    def predictions(self, chunks: Iterable[Chunk], share: Map = map) -> Predictions:
        """Return the predictions for encoded, labelled rows. They are computed as they are read."""
        processor = self.processor.open_to_new_labels()

        def answers() -> Iterator[Answered]:
            count = 0
            for chunk in chunks:
                answered = self._answer_chunk(chunk, processor.problems, share)
                count += len(chunk.rows)
                if chunk.reread and count > _ROWS_KEPT_IN_MEMORY:
                    answered = answered._replace(rows=chunk.reread)
                yield answered

        return Predictions(processor, answers())

    def _answer_chunk(self, chunk: Chunk, problems: Mapping[str, Problem], share: Map) -> Answered:
        decoded, losses = self.decode(chunk, PredictOptions(), share)
        gold = {name: problem.gold(chunk.rows) for name, problem in problems.items()}
        groups = {name: _metric_groups(problem, chunk.rows) for name, problem in problems.items()}
        rows = chunk.rows  # the examples need not stay in memory with them
        in_memory = functools.partial(_unchanged, rows)  # unlike a lambda, this can be pickled
        return Answered(in_memory, gold, decoded, groups, losses, self.familiar(rows, decoded))

    def familiar(self, rows: Rows, decoded: dict[str, Any]) -> dict[str, Array]:
        """Return, for each target that abstains, which labelled rows are not too novel."""
        abstaining = list(filter(abstains, self.problems.values()))
        novelty = self.novelty_of(rows, decoded, np.arange(len(rows))) if abstaining else None
        if novelty is None:
            return {}
        return {problem.name: novelty[problem.labelled(rows)] < NOVEL for problem in abstaining}

    def novelty_of(self, rows: Rows, decoded: dict[str, Any], indices: Array) -> Array | None:
        """Return the novelty of the rows at `indices`, or None if the model has no detector."""
        return self.novelty.shares(self.signs(rows, decoded, indices)) if self.novelty else None

    def signs(self, rows: Rows, decoded: dict[str, Any], indices: Array) -> Signs:
        """Return the signs of novelty of the rows at `indices`."""
        assert self.novelty
        retrievals = (p for p in self.problems.values() if isinstance(p, Searching))
        best = next((p.best_scores(decoded[p.name], indices) for p in retrievals), None)
        signs = self.novelty.signs(rows[indices], self.novelty_vectors(decoded, indices), best)
        if (probabilities := self._class_probabilities(decoded, indices)) is None:
            return signs
        ranked = np.sort(probabilities, axis=1)
        doubt = logarithm(ranked[:, :-1].sum(axis=1)) - logarithm(ranked[:, -1])
        return signs._replace(doubt=doubt)

    def novelty_vectors(self, decoded: dict[str, Any], indices: Array) -> Array | None:
        """Return unit vectors for the rows at `indices`: embeddings, or else class scores."""
        if EMBEDDING in decoded:
            return unit_rows(decoded[EMBEDDING][indices])
        if (probabilities := self._class_probabilities(decoded, indices)) is None:
            return None
        scores = logarithm(probabilities)
        return unit_rows(scores - scores.mean(axis=1, keepdims=True))

    def _class_probabilities(self, decoded: dict[str, Any], indices: Array) -> Array | None:
        """Return the class probabilities, if there are enough classes to tell novelty by."""
        for name, problem in self.problems.items():
            if isinstance(problem, Classification):
                probabilities = decoded[name][indices]
                return probabilities if probabilities.shape[1] >= _FEWEST_CLASSES else None
        return None

    def predict(
        self,
        source: Source,
        cfg: DataSection,
        options: PredictOptions,
        answer: Answerer | None = None,
    ) -> Iterator[Table]:
        """Yield the rows with their predictions, a chunk at a time. Warn of drift at the end.

        `answer` maps the chunks to their answers in place of this model, as other processes do.
        """
        inputs, tokenised = self.inputs_for(options), self.processor.tokenised_columns
        key = self.processor.key
        tagged = [
            TaggedColumns(inputs[tagger.input].column, tagger.column, key(name, "prediction"))
            for name, tagger in self.problems.items()
            if isinstance(tagger, Pretokenized)
        ]
        tables, total = read_tables(source, cfg, self.processor.wanted(labels=False)), Tally()
        here = ((table, self.answer_table(table, options)) for table in tables)
        for table, (columns, tally) in answer(tables) if answer else here:
            total.add(tally)
            yield replace(table, tokenised=tokenised, tagged=tagged).with_columns(columns)
        held_out = self.novelty_detector.held_out_count if self.novelty_detector else 0
        for warning in drift_warnings(total, self.problems, held_out):
            log.warning("%s: %s", name_of(source), warning)

    @property
    def novelty_detector(self) -> Novelty | None:
        """The detector that `novelty_of` uses."""
        return self.novelty

    @functools.cached_property
    def options(self) -> set[str]:
        """The names of the `PredictOptions` that apply to this model."""
        names = {name for problem in self.problems.values() for name in problem.predict_options}
        return names | ({"novelty"} if any(member.novelty for member in self.members) else set())

    def inputs_for(self, options: PredictOptions) -> Mapping[str, InputSection]:
        """Return how to read the inputs under `options`. Refuse options that do not apply."""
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
        """Predict rows, and return the columns to add to them."""
        return self._answer_with_novelty(rows, options)[0]

    def answer_table(self, table: Table, options: PredictOptions) -> Answers:
        """Check and predict a table's rows."""
        return self.answer_and_count(parse_inputs(table, self.inputs_for(options)), options)

    def answer_and_count(self, rows: Rows, options: PredictOptions) -> Answers:
        """Predict rows, and count what shows whether they are like those of validation."""
        columns, novelty = self._answer_with_novelty(rows, options, sample_novelty=True)
        tally, key = Tally(len(rows)), self.processor.key
        if novelty is not None and len(rows):
            sample = novelty[_novelty_sample(len(novelty))]
            tally.judged, tally.novel = len(sample), int((sample >= NOVEL).sum())
        for name, problem in self.problems.items():
            if abstains(problem):
                tally.accepted[name] = sum(columns[key(name, "accepted")])
            if isinstance(problem, Labelled):
                predictions = columns[key(name, "prediction")]
                tally.labels[name] = Counter(problem.labels_predicted(predictions))
        return Answers(columns, tally)

    def _answer_with_novelty(
        self, rows: Rows, options: PredictOptions, *, sample_novelty: bool = False
    ) -> tuple[dict[str, list[Any]], Array | None]:
        """Return the predicted columns, and the novelty of all rows, of a sample, or of none."""
        # A table with no rows still gets its header, from the answer to an empty row.
        asked = rows if len(rows) else rows.parse(rows.table.blank_row(), rows.inputs)[0]
        problems, key = self.problems, self.processor.key
        for problem in problems.values():
            if isinstance(problem, Pretokenized) and not options.pretokenized:
                asked = problem.tokenize_raw_rows(asked)

        def decode(parsed: Rows) -> dict[str, Any]:
            with user_cache.bypassed():  # a model in use leaves no trace of its rows
                return self.decode(self.processor.encode(parsed, labels=False), options)[0]

        decoded = decode(asked)
        rendered = {name: p.render(decoded[name], asked, options) for name, p in problems.items()}
        if options.explain:
            explainable = {name: p for name, p in problems.items() if isinstance(p, Explainable)}
            for name, column in explain_rows(asked, decoded, explainable, decode).items():
                rendered[name]["explanation"] = column
        added = {key(t, name): column for t in rendered for name, column in rendered[t].items()}
        for name, problem in problems.items():
            if isinstance(problem, Ranking) and (scores := problem.ranking_scores(decoded[name])):
                added[key(name, "score")] = scores
        accepted_columns = [key(name, "accepted") for name, p in problems.items() if abstains(p)]
        needs_every_row, novelty = options.novelty or accepted_columns, None
        if needs_every_row or sample_novelty:
            judged = np.arange(len(asked)) if needs_every_row else _novelty_sample(len(asked))
            novelty = self.novelty_of(asked, decoded, judged)
        if novelty is not None:
            added |= {name: (added[name] & (novelty < NOVEL)).tolist() for name in accepted_columns}
            for name in added.keys() & {key(target, "accepted_label") for target in problems}:
                added[name] = np.where(novelty < NOVEL, np.array(added[name], object), "").tolist()
            if options.novelty:
                added["novelty"] = novelty.round(4).tolist()
        return {name: column[: len(rows)] for name, column in added.items()}, novelty

    def vectors(self, rows: Rows) -> Array | None:
        """Return `[rows, features]` embeddings, or None if the model has none for a whole text."""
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
        """Run a chunk, and return each target's answers in row order, and its summed loss.

        Any embeddings of the rows stand beside the answers, under `EMBEDDING`.
        """
        batch_size = self.config.training.eval_batch_size
        if isinstance(self.predictor, LinearPredictor) and not self.is_neural:
            batch_size = batch_size or _LINEAR_BATCH_SIZE
        batches = list(evaluation_order(chunk.examples.sizes, batch_size))
        places = np.argsort(np.concatenate(batches))
        runs = list(share(functools.partial(self._run_batch, chunk, options), batches))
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

    def _run_batch(
        self, chunk: Chunk, options: PredictOptions, indices: Array
    ) -> dict[str, tuple[Columns, Array]]:
        """Run the examples at `indices`. Return each target's columns to decode, and its loss."""
        results = {}
        by_target = self.predictor.run(chunk.examples.batch(indices))
        for name, problem in self.problems.items():
            columns = outputs = by_target.get(name, {})  # a lexical search has no head
            if isinstance(problem, Generative):
                step = functools.partial(self.predictor.step, name)
                columns = problem.generate(outputs, step, options)
            elif isinstance(problem, Windowed):
                columns = problem.collect(outputs)
            results[name] = columns, summed_loss(outputs)
        if EMBEDDING in by_target:
            results[EMBEDDING] = by_target[EMBEDDING], np.zeros(2)
        return results


def abstains(problem: Problem) -> bool:
    """Return whether a problem marks each of its answers as accepted or not."""
    return isinstance(problem, Selective) and problem.abstains


def _novelty_sample(count: int) -> Array:
    """Return which rows of a chunk are judged. A stride could fall in step with a sorted file."""
    return np.sort(np.random.default_rng(0).permutation(count)[:_NOVELTY_SAMPLE_SIZE])


def _unchanged(rows: Rows) -> Rows:
    return rows


def _metric_groups(problem: Problem, rows: Rows) -> Array | None:
    """Return the group of each labelled row for the metrics, or None if the target has none."""
    if isinstance(problem, Searching):
        names = problem.questions(rows)
    elif column := problem.target.cfg.group_by:
        names = list(map(as_name, rows.table.cells(column)))
    else:
        return None
    return np.array(names, dtype=object)[problem.labelled(rows)]
