"""The models behind the page. They live through many fits, so each text is encoded only once."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.sections import DataSection
from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table
from learningmachine.data.text.ngrams import Matrix, sparse
from learningmachine.files import scratch_folder
from learningmachine.fitters.linear.conjugate_gradients import Design
from learningmachine.fitters.linear.few_shot import FewShot
from learningmachine.fitters.linear.label_solver import LabelSolver
from learningmachine.fitters.pipeline import as_trial, fit_trial
from learningmachine.labelling.task import Answer
from learningmachine.model.fitter_choice import choose_fitter
from learningmachine.model.linear import Features, LinearHead
from learningmachine.model.model import Model
from learningmachine.model.plan import plan_of
from learningmachine.model.processor import Processor
from learningmachine.problems.labels import NO_FIXED_LABELS
from learningmachine.problems.problem import PredictOptions

Examples = list[tuple[str, Answer]]

_SUGGESTED, _ENCODED_AT_ONCE, _MOST_UNLABELLED = 9, 1000, 4000
_MOST_CHARACTERS, _TEXTS_FOR_SPANS, _FEWEST_SPANS = 5000, 500, 5


class Guesses(NamedTuple):
    """For each of some texts: its answer, the labels to offer first, and its doubt.

    Texts whose `features` have a high dot product are alike. `scores` is `[texts, labels]`.
    """

    answers: list[Answer]
    suggestions: list[list[str]]
    doubts: Array
    features: Matrix | None = None
    scores: Array | None = None


Guesser = Callable[[list[str]], Guesses]


class LabelLearner:
    """The features and the solver of `few_shot`, or of `linear`."""

    def __init__(
        self, config: Config, texts: list[str], scratch: Path, *, multi_label: bool
    ) -> None:
        self._multi_label, self._scratch, self._inputs = multi_label, scratch, config.inputs
        plan = plan_of(config)
        processor = Processor.unfitted(plan).fit([self._rows(texts)])
        (head,) = LinearHead.all_of(plan, processor).values()
        self._head, self._solver = head, config.training.solver
        ngrams = {n: own for n, own in processor.readers.items() if n not in processor.tokenizers}
        self._ngrams = replace(processor, readers=ngrams)
        self._encoder: Model | None = None
        if choose_fitter(config).needs_torch:
            from learningmachine.network.network import Network  # these need torch
            from learningmachine.network.predictor import TorchPredictor, select_devices

            network = Network(plan, processor)
            for name in processor.tokenizers:
                network.layer(name).initialize()
            predictor = TorchPredictor(network.to(select_devices(config, 1)[0]))
            self._encoder = Model(config, processor, predictor)
        self._vectors: dict[str, Array] = {}

    def ready(self, texts: list[str]) -> list[str]:
        """Encode some more of the texts, the first ones first. Give those that are encoded."""
        if not self._encoder:
            return texts
        self._encode([text for text in texts if text not in self._vectors][:_ENCODED_AT_ONCE])
        return [text for text in texts if text in self._vectors]

    def fit(self, labels: list[str], examples: Examples, unlabelled: list[str]) -> Guesser | None:
        """None while there is nothing to tell labels apart by."""
        if self._encoder:
            named = ((NO_FIXED_LABELS.text_of(name), [name]) for name in labels)
            examples = [*examples, *(own for own in named if own[0])]
        ids = {name: number for number, name in enumerate(labels)}
        cells = [(row, ids[name]) for row, (_, own) in enumerate(examples) for name in own]
        if len({column for _, column in cells}) < 2 - self._multi_label:
            return None
        unlabelled = unlabelled[: _MOST_UNLABELLED * bool(self._encoder)]
        features = self._features([*(text for text, _ in examples), *unlabelled])
        shape = len(features), len(labels)
        targets = sparse().csr_array((np.ones(len(cells), "f"), np.transpose(cells)), shape=shape)
        assert self._solver
        with Design([features], self._head.expansion(), self._scratch) as design:
            solver = LabelSolver(design, self._solver, self._multi_label, np.ones(len(labels)))
            for part, columns in self._head.encoders:
                few_shot = FewShot(features.parts[part], len(unlabelled))
                solver = solver._replace(few_shot=few_shot, encoder=columns)
            found = solver.solution(targets, 1.0 * (np.arange(len(features)) < len(examples)))

        def guess(texts: list[str]) -> Guesses:
            own = self._features(texts)
            return self._guesses(own @ found.weights.T + found.bias, labels, own.parts[0])

        return guess

    def _guesses(self, scores: Array, labels: list[str], features: Matrix) -> Guesses:
        ranked, names = np.argsort(-scores, axis=1)[:, :_SUGGESTED], np.array(labels, dtype=object)
        best = np.take_along_axis(scores, ranked, 1)
        if self._multi_label:
            answers = [names[row > 0].tolist() for row in scores]
            doubts = -abs(scores).min(axis=1)
        else:
            answers, doubts = names[ranked[:, :1]].tolist(), best[:, 1] - best[:, 0]
        return Guesses(answers, names[ranked].tolist(), doubts, features, scores)

    def _features(self, texts: list[str]) -> Features:
        examples = self._ngrams.encode(self._rows(texts), labels=False).examples
        batch = examples.batch(np.arange(len(texts)))
        if self._encoder:
            self._encode([text for text in dict.fromkeys(texts) if text not in self._vectors])
            (name,) = self._encoder.processor.tokenizers
            batch.inputs[name] = {"vectors": np.stack(list(map(self._vectors.__getitem__, texts)))}
        return self._head.features(batch)

    def _encode(self, texts: list[str]) -> None:
        if (
            texts
            and self._encoder
            and (vectors := self._encoder.vectors(self._rows(texts))) is not None
        ):
            self._vectors |= zip(texts, vectors, strict=True)

    def _rows(self, texts: list[str]) -> Rows:
        columns = [[text[:_MOST_CHARACTERS] for text in texts], [""] * len(texts)]
        return Rows.parse(
            Table("", ["text", "label"], columns, list(range(len(texts)))), self._inputs
        )[0]


class SpanLearner:
    """The default model for spans, trained anew each time."""

    def __init__(self, config: Config, scratch: Path) -> None:
        self._config, self._scratch = config, scratch

    def ready(self, texts: list[str]) -> list[str]:
        """All of them: it has nothing to prepare."""
        return texts

    def fit(self, labels: list[str], examples: Examples, unlabelled: list[str]) -> Guesser | None:
        """None while there are too few spans to learn from."""
        if sum(len(spans) for _, spans in examples) < _FEWEST_SPANS:
            return None
        lines = (json.dumps({"text": text, "label": spans}) + "\n" for text, spans in examples)
        (rows := self._scratch / "rows.jsonl").write_text("".join(lines), encoding="ascii")
        config = replace(self._config, data=replace(self._config.data, train=rows))
        with scratch_folder(self._scratch) as cache:
            model = fit_trial(as_trial(config, cache)).model

        def guess(texts: list[str]) -> Guesses:
            asked = [{"text": text} for text in texts[:_TEXTS_FOR_SPANS]]
            tables = list(model.predict(asked, DataSection(), PredictOptions()))
            found = [own for table in tables for own in table.cells("prediction")]
            answers = [[[s["start"], s["end"], s["label"]] for s in own] for own in found]
            sureness = np.array([own for table in tables for own in table.cells("confidence")])
            return Guesses(answers, [[] for _ in answers], -sureness)

        return guess
