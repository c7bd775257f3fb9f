"""The model behind the page. It is fitted as `train` fits one, anew for each request."""

import functools
import importlib.util
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learningmachine.config.config import Config
from learningmachine.config.loader import load_config
from learningmachine.config.sections import DataSection
from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.data.tables.table import Table
from learningmachine.data.task import Answer, Example, Kind
from learningmachine.data.text.ngrams import Matrix
from learningmachine.data.text.tokenizers import is_english
from learningmachine.files import scratch_folder
from learningmachine.fitters.pipeline import as_trial, fit_trial
from learningmachine.model.fitter_choice import choose_fitter, has_encoder
from learningmachine.model.linear import LinearHead
from learningmachine.model.model import Model
from learningmachine.model.plan import plan_of
from learningmachine.model.processor import EMBEDDING
from learningmachine.problems.capabilities import classes_of
from learningmachine.problems.labels import NO_FIXED_LABELS, logarithm
from learningmachine.problems.problem import PredictOptions

_SUGGESTED, _MOST_UNLABELLED, _LONGEST = 9, 4000, 5000
_TEXTS_FOR_SPANS, _FEWEST_SPANS, _TEXTS_TO_JUDGE = 500, 5, 500
MEGABYTES = {"few_shot": 90, "few_shot_multilingual": 470}
"""What each template for few labels downloads."""


class Guesses(NamedTuple):
    """A model's guess for each text: the answer, the labels to offer first, and its doubt.

    Texts whose `features` or `vectors` have a high dot product are alike, in spelling or meaning.
    `scores` is `[texts, labels]`.
    """

    answers: list[Answer]
    suggestions: list[list[str]]
    doubts: Array
    features: Matrix | None = None
    scores: Array | None = None
    vectors: Array | None = None


Guesser = Callable[[list[str]], Guesses]


class Learner:
    """Fits a config with the input `text` and the target `label` to the answers so far."""

    def __init__(
        self, config: Config, kind: Kind, descriptions: Mapping[str, str | None] | None = None
    ) -> None:
        self._descriptions = descriptions or {}
        self._config, self._kind, self._fitter = config, kind, choose_fitter(config)
        self.has_encoder = kind != "spans" and has_encoder(config)

    def fit(self, labels: list[str], examples: list[Example], pool: list[str]) -> Guesser | None:
        """Fit a model and return its guesser, or None if there is too little to learn from."""
        if self._kind == "spans":
            if sum(len(spans) for _, spans in examples) < _FEWEST_SPANS:
                return None
            return functools.partial(_guess_spans, self._fit_model(self._config, examples, []))
        learnable = {name for _, answer in examples for name in answer}
        if self._fitter.few_shot:  # it also learns from the words of a label's name
            learnable.update(filter(NO_FIXED_LABELS.text_of, labels))
            learnable.update(filter(self._descriptions.get, labels))
        is_multi = self._kind == "labels"
        if len(learnable) < (1 if is_multi else 2):
            return None
        rows = [(text[:_LONGEST], names if is_multi else names[0]) for text, names in examples]
        pool = [text[:_LONGEST] for text in pool[:_MOST_UNLABELLED] if self._fitter.few_shot]
        model = self._fit_model(self._config_for(sorted(learnable)), rows, pool)
        return functools.partial(self._guess_labels, model, labels)

    def _config_for(self, labels: list[str]) -> Config:
        """Return the config with these labels. It does not validate: the random sample scores."""
        config, target = self._config, self._config.targets["label"]
        described = {label: self._descriptions.get(label) for label in labels}
        options = target.options | {"labels": described, "multi_label": self._kind == "labels"}
        assert config.training.solver
        return replace(
            config,
            data=replace(config.data, hold_out=False, group_by=[]),
            targets={"label": replace(target, options=options)},
            training=replace(config.training, solver=replace(config.training.solver, folds=None)),
            has_findings=True,
        )

    def _fit_model(self, config: Config, rows: list[Any], unlabelled: list[str]) -> Model:
        """Fit a trial on pairs of a text and its label's cell."""
        with scratch_folder() as folder:
            train = _write_rows(folder / "train.jsonl", rows)
            pool = _write_rows(folder / "pool.jsonl", ((text, None) for text in unlabelled))
            config = replace(config, data=replace(config.data, train=train, unlabelled=pool))
            return fit_trial(as_trial(config, folder)).model

    def _guess_labels(self, model: Model, labels: list[str], texts: list[str]) -> Guesses:
        column = [text[:_LONGEST] for text in texts]
        table = Table("", ["text"], [column], list(range(len(texts))))
        chunk = model.processor.encode(Rows.parse(table, model.processor.inputs)[0], labels=False)
        # A label that the model could not learn yet has the probability 0.
        probabilities = np.zeros((len(texts), len(labels)))
        learnt = list(map(labels.index, classes_of(model.problems["label"])))
        decoded = model.decode(chunk, PredictOptions())[0]
        probabilities[:, learnt] = decoded["label"]
        names, scores = np.array(labels, dtype=object), logarithm(probabilities)
        ranked = np.argsort(-scores, axis=1, kind="stable")[:, :_SUGGESTED]
        if self._kind == "labels":
            scores -= logarithm(1 - probabilities)
            answers = [names[row > 0].tolist() for row in scores]
            doubts = -abs(scores).min(axis=1)
        else:
            best = np.take_along_axis(scores, ranked, 1)
            answers, doubts = names[ranked[:, :1]].tolist(), best[:, 1] - best[:, 0]
        head = LinearHead.all_of(plan_of(model.config), model.processor)["label"]
        ngrams = head.first_features(chunk.examples)
        suggestions = names[ranked].tolist()
        return Guesses(answers, suggestions, doubts, ngrams, scores, decoded.get(EMBEDDING))


def few_shot_template(texts: Iterable[str]) -> str | None:
    """Return the template for few labels that suits some texts, if its extra is installed."""
    if not importlib.util.find_spec("transformers"):
        return None
    return "few_shot" if is_english(islice(texts, _TEXTS_TO_JUDGE)) else "few_shot_multilingual"


def learner_config(kind: Kind, template: str | None, overrides: Sequence[str] = ()) -> Config:
    """Return a config for a `Learner`. Spans have their default model, and classes `linear`."""
    keys = {"data": {}, "inputs": ["text"], "problem": "spans", "target": "label"}
    if kind != "spans":
        keys |= {"problem": "classification", "template": template or "linear"}
    return load_config(keys, overrides)


def _write_rows(path: Path, rows: Iterable[tuple[str, Any]]) -> Path | None:
    """Write texts and labels as JSON Lines. Return the path, or None if there are no rows."""
    lines = [json.dumps({"text": text, "label": label}) + "\n" for text, label in rows]
    path.write_text("".join(lines), encoding="ascii")
    return path if lines else None


def _guess_spans(model: Model, texts: list[str]) -> Guesses:
    """Guess the spans of only the first texts, since a tagger is slow."""
    rows = [{"text": text} for text in texts[:_TEXTS_FOR_SPANS]]
    tables = list(model.predict(rows, DataSection(), PredictOptions()))
    answers = [
        [[span["start"], span["end"], span["label"]] for span in spans]
        for table in tables
        for spans in table.cells("prediction")
    ]
    confidences = np.concatenate([table.cells("confidence") for table in tables])
    return Guesses(answers, [[] for _ in answers], -confidences)
