"""What a model's answers on held-out rows show, as plain JSON."""

import operator
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.pipeline.scores import Predictions
from learningmachine.problems.capabilities import Labelled, Mark, Reported, Windowed
from learningmachine.problems.problem import PredictOptions, Problem
from learningmachine.reports.verdict import Verdict

_MISTAKES, _POINTS, _BANDS, _COVERAGES = 20, 1000, 10, 50
_CHARACTERS_AROUND, _CHARACTERS = 150, 600


class _Case(NamedTuple):
    """One labelled row."""

    rows: Rows
    row: int
    gold: Any
    predicted: Any
    rendered: dict[str, Any]

    @property
    def confidence(self) -> float | None:
        return self.rendered.get("confidence")


def evidence_of(scored: Predictions, verdicts: dict[str, Verdict]) -> dict[str, Any]:
    """Everything that the report shows of each target that has labelled rows."""
    return {name: _of_target(scored, name, own) for name, own in verdicts.items() if own.rows}


def _of_target(scored: Predictions, target: str, verdict: Verdict) -> dict[str, Any]:
    problem, cases = scored.processor.problems[target], []
    for rows, (gold, decoded, *_) in scored.sample:
        if not len(labelled := np.flatnonzero(problem.labelled(rows))):
            continue
        outcome = problem.outcome(gold[target], decoded[target])
        rendered = problem.render(decoded[target], rows, PredictOptions())
        sides = zip(
            labelled.tolist(), *map(problem.spell, (outcome.gold, outcome.predicted)), strict=True
        )
        for row, one, other in sides:
            cases.append(_Case(rows, row, one, other, {n: c[row] for n, c in rendered.items()}))
    found = {
        "kind": problem.kind,
        "rows": len(cases),
        "margins": verdict.margins,
        "trivial": {"rule": verdict.rule, "scores": verdict.baseline},
    }
    if cases[0].confidence is None and isinstance(cases[0].gold, float):
        worst = sorted(cases, key=lambda case: -abs(case.gold - case.predicted))
        points = cases[:: -(-len(cases) // _POINTS)]
        found["residuals"] = [[case.gold, case.predicted] for case in points]
    else:
        cases.sort(key=lambda case: -(case.confidence or 0))
        is_right = problem.is_right if isinstance(problem, Reported) else operator.eq
        right = np.array([is_right(case.gold, case.predicted) for case in cases])
        worst = [case for case, own in zip(cases, right, strict=True) if not own]
        if cases[0].confidence is not None:
            found |= _of_confidence(np.array([case.confidence for case in cases]), right)
        found |= _of_labels(problem, cases) if isinstance(problem, Labelled) else {"confusions": []}
    return found | {"mistakes": [_mistake(problem, case) for case in worst[:_MISTAKES]]}


def _of_confidence(confidences: Array, right: Array) -> dict[str, Any]:
    """The rows come from the most confident on."""
    bands = np.minimum(np.nan_to_num(confidences) * _BANDS, _BANDS - 1).astype(int)
    counts = np.unique(np.linspace(0, len(right), _COVERAGES + 1)[1:].round().clip(min=1)).astype(
        int
    )
    return {
        "reliability": [
            [
                confidences[bands == band].mean(),
                right[bands == band].mean(),
                int((bands == band).sum()),
            ]
            for band in np.unique(bands)
        ],
        "coverage": [
            [n / len(right), right[:n].mean(), confidences[n - 1]] for n in counts.tolist()
        ],
    }


def _of_labels(problem: Labelled, cases: list[_Case]) -> dict[str, Any]:
    """How often each gold label met each predicted one. Null stands for none at that place."""
    met: Counter[tuple[str | None, str | None]] = Counter()
    for case in cases:
        gold, predicted = problem.parts(case.gold), problem.parts(case.predicted)
        met.update((gold.get(place), predicted.get(place)) for place in gold | predicted)
    return {"confusions": [[*pair, count] for pair, count in met.most_common()]}


def _mistake(problem: Problem, case: _Case) -> dict[str, Any]:
    row = case.rows[np.array([case.row])]
    gold = predicted = {}
    if isinstance(problem, Windowed):
        gold = problem.marks(case.gold, row, {})
        predicted = problem.marks(case.predicted, row, case.rendered)
    inputs = []
    for name, cfg in row.inputs.items():
        if not cfg.aligned_with:
            sides = (
                {"labelled": gold[name], "predicted": predicted[name]} if name in gold else {"": []}
            )
            inputs += [[name, side, _pieces(row.texts(name)[0], m)] for side, m in sides.items()]
    place = f"{Path(row.table.source).name}:{row.table.lines[0]}"
    answers = {} if problem.tokenised and gold else {"gold": case.gold, "predicted": case.predicted}
    return {"place": place, "confidence": case.confidence, "inputs": inputs, **answers}


def _pieces(text: str, marks: list[Mark]) -> list[list[Any]]:
    """A text as pieces, each with its label or null. Long stretches lose their middle."""
    pieces: list[list[Any]] = []
    done = 0
    for start, stop, label in sorted(marks):
        pieces += [[text[done:start], None], [text[start:stop], label]]
        done = stop
    pieces.append([text[done:], None])
    end = _CHARACTERS_AROUND if marks else _CHARACTERS // 2
    return [[t if len(t) <= 2 * end else f"{t[:end]} … {t[-end:]}", label] for t, label in pieces]
