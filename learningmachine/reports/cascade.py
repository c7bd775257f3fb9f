"""An LLM's score beside its student's, and what sending the least sure rows to it would gain."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from learningmachine.config.config import Config
from learningmachine.data.task import Answer, f1_counts
from learningmachine.errors import counted
from learningmachine.llm.question import Question, spelt_answers
from learningmachine.model.scores import Predictions
from learningmachine.problems.problem import PredictOptions
from learningmachine.reports.number_format import percent

_SHARES = np.linspace(0, 1, 21)


class _Row(NamedTuple):
    """A row's confidence, and the `f1_counts` of each way to answer it."""

    confidence: float
    student: tuple[int, int]
    llm: tuple[int, int]
    cascade: tuple[int, int]


def cascade_evidence(judged: Predictions, config: Config) -> dict[str, Any] | None:
    """Score the student and the LLM on the rows that both have answered, if there are any.

    Each point of the `curve` has the share of rows that are sent on, the score, and the confidence
    below which they are.
    """
    (problem,) = judged.processor.problems.values()
    rows = sorted(_rows_with_llm_answers(judged, config), key=lambda row: row.confidence)
    if not rows:
        return None
    confidences, student, llm, cascade = map(np.array, zip(*rows, strict=True))
    curve: dict[int, list[float]] = {}
    for share in _SHARES:
        below = float(np.append(confidences, np.inf)[round(share * len(rows))])
        sent = int(np.searchsorted(confidences, below))
        score = _f1(np.concatenate([cascade[:sent], student[sent:]]))
        curve.setdefault(sent, [sent / len(rows), score, min(below, 1)])
    metric = "accuracy" if problem.kind == "classification" else "F1"
    scores = {"llm": _f1(llm), "student": _f1(student)}
    return {"metric": metric, "rows": len(rows), **scores, "curve": list(curve.values())}


def describe_teaching(usage: Mapping[str, Any], url: str | None = None) -> str:
    """Return a few sentences on what the LLM did for a run, from `llm` in its metrics."""
    name = f"{usage['model']} at {url}" if url else usage["model"]
    text = f"The LLM {name} labelled {counted(usage['labelled'], 'row')} for this model,"
    text += f" in {counted(usage['calls'], 'call')}."
    if faults := usage["bad_replies"]:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in faults.items())
        text += f" Bad replies were left out: {kinds}."
    if scores := usage.get("scores"):
        text += (
            f" On {counted(scores['rows'], 'row')} with people's labels, the LLM's"
            f" {scores['metric']} is {percent(scores['llm'])}, and this model's is"
            f" {percent(scores['student'])}."
        )
    return text


def _rows_with_llm_answers(judged: Predictions, config: Config) -> Iterator[_Row]:
    assert config.llm_labels
    (problem,), answers = judged.processor.problems.values(), config.llm_labels.answers
    question = Question.about(config, problem)
    for answered in judged.chunks:
        rows, outcome = answered.rows(), answered.outcome(problem)
        columns = problem.render(answered.decoded[problem.name], rows, PredictOptions())
        keys = list(map(question.task.key_of, question.texts_in(rows.table)))
        sides = (spelt_answers(problem, side) for side in (outcome.gold, outcome.predicted))
        labelled = np.flatnonzero(problem.labelled(rows))
        for row, gold, predicted in zip(labelled, *sides, strict=True):
            if keys[row] in answers:
                yield _row(columns["confidence"][row], gold, predicted, answers[keys[row]])


def _row(confidence: float, gold: Answer, predicted: Answer, of_llm: Answer | None) -> _Row:
    """A bad reply is wrong for the LLM, and in a cascade it leaves the student's answer."""
    student = f1_counts(gold, predicted)
    if of_llm is None:
        return _Row(confidence, student, (0, 2 * max(1, len(gold))), student)
    return _Row(confidence, student, f1_counts(gold, of_llm), f1_counts(gold, of_llm))


def _f1(counts: Any) -> float:
    hits, total = counts.sum(axis=0)
    return float(hits / total) if total else 1.0
