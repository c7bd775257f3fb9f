"""What a model's answers on held-out rows show, as plain JSON."""

import functools
import hashlib
import operator
from collections import Counter
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.pipeline.scores import Answered, Predictions
from learningmachine.problems.capabilities import (
    MIN_CONFIDENCE,
    Labelled,
    Mark,
    Reported,
    Searching,
    Selective,
    Windowed,
)
from learningmachine.problems.problem import PredictOptions, Problem
from learningmachine.reports.verdict import Verdict

_MISTAKES, _POINTS, _BANDS, _COVERAGES = 20, 1000, 10, 50
_SURE = 0.9
_RANKED, _DEPTH = 3, 10
_CHARACTERS_AROUND, _CHARACTERS = 150, 600


class _Case(NamedTuple):
    """One labelled row, by its place in one of the chunks."""

    chunk: int
    row: int
    gold: Any
    predicted: Any
    confidence: float | None
    rank: float | None
    accepted: bool | None
    familiar: bool | None


def evidence_of(scored: Predictions, verdicts: dict[str, Verdict]) -> dict[str, Any]:
    """Everything that the report shows of each target that has labelled rows."""
    return {name: _of_target(scored, name, own) for name, own in verdicts.items() if own.rows}


def digest_of_rows(scored: Predictions) -> str:
    """Two runs have the same if the same rows and labels scored them, in any order."""
    columns = [problem.column for problem in scored.processor.problems.values()]
    keys: list[str] = []
    for rows in (answered.rows() for answered in scored.chunks):
        texts = rows.table.texts(next(iter(rows.inputs.values())).column)
        keys += map(ascii, zip(texts, *map(rows.table.texts, columns), strict=True))
    return hashlib.sha256("".join(sorted(keys)).encode()).hexdigest()[:16]


def _of_target(scored: Predictions, target: str, verdict: Verdict) -> dict[str, Any]:
    problem, cases = scored.processor.problems[target], []
    for number, answered in enumerate(scored.chunks):
        cases += _cases_in(number, answered, problem)
    found = {
        "kind": problem.kind,
        "rows": len(cases),
        "groups": verdict.groups,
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
        gold, predicted = [case.gold for case in cases], [case.predicted for case in cases]
        found["confusions"] = confusions_of(problem, gold, predicted)
    if isinstance(problem, Selective) and problem.min_precision:
        found["promise"] = [problem.min_precision, problem.state.get(MIN_CONFIDENCE)]
    if isinstance(problem, Selective) and problem.abstains:
        found["refused"] = _reasons_for_refusals(problem, cases)
    if isinstance(problem, Searching):
        places = np.array([1 if case.gold == case.predicted else case.rank for case in cases])
        found["ranks"] = [(places <= depth).mean() for depth in range(1, _DEPTH + 1)]
    chunks = list(scored.chunks)

    @functools.lru_cache(maxsize=1)
    def rendered(number: int) -> tuple[Rows, dict[str, list[Any]]]:
        rows = chunks[number].rows()
        return rows, _rendered(chunks[number], rows, problem)

    worst = worst[:_MISTAKES]
    in_order = sorted(worst, key=lambda case: case.chunk)
    shown = {id(case): _mistake(problem, case, *rendered(case.chunk)) for case in in_order}
    return found | {"mistakes": [shown[id(case)] for case in worst]}


def _cases_in(number: int, answered: Answered, problem: Problem) -> list[_Case]:
    rows = answered.rows()
    if not len(labelled := np.flatnonzero(problem.labelled(rows)).tolist()):
        return []
    outcome, unknown = answered.outcome(problem), [None] * len(labelled)
    confidences = _rendered(answered, rows, problem).get("confidence")
    columns = (
        labelled,
        problem.spell(outcome.gold),
        problem.spell(outcome.predicted),
        [confidences[row] for row in labelled] if confidences else unknown,
        unknown if outcome.ranks is None else outcome.ranks.tolist(),
        unknown if outcome.accepted is None else outcome.accepted.tolist(),
        answered.familiar[problem.name].tolist() if problem.name in answered.familiar else unknown,
    )
    return [_Case(number, *cells) for cells in zip(*columns, strict=True)]


def _rendered(answered: Answered, rows: Rows, problem: Problem) -> dict[str, list[Any]]:
    options = PredictOptions(top_k=_RANKED if isinstance(problem, Searching) else None)
    return problem.render(answered.decoded[problem.name], rows, options)


def _reasons_for_refusals(problem: Selective, cases: list[_Case]) -> dict[str, int | None]:
    """Count the rows that are not accepted, each under the first reason that applies."""
    refused = [case for case in cases if not case.accepted]
    is_sure = problem.sure_enough(np.array([case.confidence for case in refused]))
    novel = sum(case.familiar is False for case in compress(refused, is_sure))
    return {
        "unsure": int((~is_sure).sum()),
        "novel": None if cases[0].familiar is None else novel,
        "rejected": int(is_sure.sum()) - novel,
    }


def _of_confidence(confidences: Array, right: Array) -> dict[str, Any]:
    """The rows come from the most confident on."""
    bands = np.minimum(np.nan_to_num(confidences) * _BANDS, _BANDS - 1).astype(int)
    wanted = np.linspace(0, len(right), _COVERAGES + 1)[1:].round().clip(min=1).astype(int)
    # A threshold takes all the rows of one confidence, or none of them.
    counts = np.unique(np.searchsorted(-confidences, -confidences[wanted - 1], side="right"))
    return {
        "reliability": [
            [
                confidences[bands == band].mean(),
                right[bands == band].mean(),
                int((bands == band).sum()),
            ]
            for band in np.unique(bands)
        ],
        "sure_mistakes": int((~right & (confidences >= _SURE)).sum()),
        "coverage": [
            [n / len(right), right[:n].mean(), confidences[n - 1]] for n in counts.tolist()
        ],
    }


def confusions_of(problem: Problem, gold: list[Any], predicted: list[Any]) -> list[list[Any]]:
    """How often each gold label met each predicted one. Null stands for none at that place."""
    if not isinstance(problem, Labelled):
        return []
    met: Counter[tuple[str | None, str | None]] = Counter()
    for given, answer in zip(map(problem.parts, gold), map(problem.parts, predicted), strict=True):
        met.update((given.get(place), answer.get(place)) for place in given | answer)
    return [[*pair, count] for pair, count in met.most_common()]


def _mistake(
    problem: Problem, case: _Case, rows: Rows, columns: dict[str, list[Any]]
) -> dict[str, Any]:
    row = rows[np.array([case.row])]
    cells = {name: column[case.row] for name, column in columns.items()}
    gold = predicted = {}
    if isinstance(problem, Windowed):
        gold = problem.marks(case.gold, row, {})
        predicted = problem.marks(case.predicted, row, cells)
    inputs = []
    for name, cfg in row.inputs.items():
        text = row.texts(name)[0]
        if name in gold:
            sides = {"labelled": gold[name], "predicted": predicted[name]}
            if isinstance(problem, Labelled):
                text, sides = _where_they_differ(text, sides)
            agreed = set(sides["labelled"]) & set(sides["predicted"])
            for side, marks in sides.items():
                inputs += [[name, side, _pieces(text, own, agreed)] for own in _uncrossed(marks)]
        elif not cfg.aligned_with:
            inputs.append([name, "", [[shortened(text), None]]])
    place = next(row.table.short_places())
    marks_say_all = gold and isinstance(problem, Labelled)
    answers = {} if marks_say_all else {"gold": case.gold, "predicted": case.predicted}
    answers = {"ranked": _ranked(case, cells)} if isinstance(problem, Searching) else answers
    return {"place": place, "confidence": case.confidence, "inputs": inputs, **answers}


def _ranked(case: _Case, cells: dict[str, Any]) -> list[list[Any]]:
    """The first candidates and the right one: each one's place, text, confidence and rightness."""
    suffixes = ["", *(f"_{place}" for place in range(2, _RANKED + 1))]
    lines: list[list[Any]] = [
        [
            place,
            cells[f"prediction{end}"],
            cells[f"confidence{end}"],
            place == case.rank,
        ]
        for place, end in enumerate(suffixes, 1)
        if f"prediction{end}" in cells
    ]
    if case.rank and case.rank > len(lines):
        lines.append([int(case.rank) if np.isfinite(case.rank) else None, case.gold, None, True])
    return [[place, shortened(text), *rest] for place, text, *rest in lines]


def _where_they_differ(
    text: str, sides: dict[str, list[Mark]]
) -> tuple[str, dict[str, list[Mark]]]:
    """Of a long text, the stretch around its first mistake. It cuts through no mark."""
    one, other = map(set, sides.values())
    if len(text) <= _CHARACTERS or one == other:
        return text, sides
    first = min(one ^ other)[0]
    start = max(0, first - _CHARACTERS_AROUND)
    stop = start + _CHARACTERS
    for mark in sorted(one | other):
        stop = max(stop, mark[1]) if mark[0] < stop else stop
    for mark in sorted(one | other, key=lambda mark: -mark[1]):
        start = min(start, mark[0]) if mark[1] > start else start
    lead = "… " * (start > 0)
    shift = len(lead) - start
    return lead + text[start:stop] + " …" * (stop < len(text)), {
        side: [(a + shift, b + shift, label) for a, b, label in marks if start <= a < stop]
        for side, marks in sides.items()
    }


def _uncrossed(marks: list[Mark]) -> list[list[Mark]]:
    """Lines of marks that nest, outer ones first. One that crosses another takes the next line."""
    lines: list[list[Mark]] = [[]]
    for mark in sorted(marks, key=lambda mark: (mark[0], -mark[1])):
        fitting = (own for own in lines if not any(mark[0] < b < mark[1] for _, b, _ in own))
        if (line := next(fitting, None)) is None:
            lines.append(line := [])
        line.append(mark)
    return lines


def shortened(text: str, end: int = _CHARACTERS // 2) -> str:
    """A long text loses its middle."""
    return text if len(text) <= 2 * end else f"{text[:end]} … {text[-end:]}"


def _pieces(text: str, marks: list[Mark], agreed: set[Mark], offset: int = 0) -> list[list[Any]]:
    """A text as pieces, each with its label or null. A mark also says whether both sides have it.

    A piece that has marks within it is a list of pieces itself.
    """

    def part(start: int, stop: int) -> str:
        end = _CHARACTERS_AROUND if marks else _CHARACTERS // 2
        return shortened(text[start - offset : stop - offset], end)

    pieces: list[list[Any]] = []
    done = offset
    for number, mark in enumerate(marks):
        start, stop, label = mark
        if start >= done:
            inner = [own for own in marks[number + 1 :] if own[0] < stop]
            within = inner and _pieces(text[start - offset : stop - offset], inner, agreed, start)
            pieces += [
                [part(done, start), None],
                [within or part(start, stop), label, mark in agreed],
            ]
            done = stop
    return [*pieces, [part(done, offset + len(text)), None]]
