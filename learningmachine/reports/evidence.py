"""Collect the evidence for a report, as plain JSON, from a model's answers on held-out rows."""

import functools
import hashlib
import math
import operator
from collections import Counter
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.data.rows import Rows
from learningmachine.model.scores import Answered, Predictions
from learningmachine.problems.capabilities import (
    MIN_CONFIDENCE,
    Labelled,
    Mark,
    Reported,
    Searching,
    Selective,
    Windowed,
)
from learningmachine.problems.classification import Classification
from learningmachine.problems.problem import PredictOptions, Problem
from learningmachine.reports.classes import agreement_evidence, focus_evidence
from learningmachine.reports.verdict import Verdict

_MISTAKES, _POINTS, _BANDS, _COVERAGES = 20, 1000, 10, 50
_HIGH_CONFIDENCE = 0.9
_RANKED, _DEPTH = 3, 10
_CHARACTERS_AROUND, _CHARACTERS = 150, 600


class _Case(NamedTuple):
    """One labelled row with its prediction. `chunk` and `row` say where to find it again."""

    chunk: int
    row: int
    gold: Any
    predicted: Any
    confidence: float | None
    rank: float | None
    accepted: bool | None
    familiar: bool | None


def collect_evidence(scored: Predictions, verdicts: dict[str, Verdict]) -> dict[str, Any]:
    """Return all that the report shows of each target that has labelled rows."""
    judged = {name: verdict for name, verdict in verdicts.items() if verdict.rows}
    return {name: _target_evidence(scored, name, verdict) for name, verdict in judged.items()}


def digest_of_rows(scored: Predictions) -> str:
    """Return a hash of the scored rows and their labels, which does not depend on their order."""
    columns = [problem.column for problem in scored.processor.problems.values()]
    keys: list[str] = []
    for rows in (answered.rows() for answered in scored.chunks):
        texts = rows.table.texts(next(iter(rows.inputs.values())).column)
        keys += map(ascii, zip(texts, *map(rows.table.texts, columns), strict=True))
    return hashlib.sha256("".join(sorted(keys)).encode()).hexdigest()[:16]


def _target_evidence(scored: Predictions, target: str, verdict: Verdict) -> dict[str, Any]:
    """Return one target's intervals, baseline, confidence curves, confusions and worst mistakes."""
    problem, cases = scored.processor.problems[target], []
    for number, answered in enumerate(scored.chunks):
        cases += _labelled_cases(number, answered, problem)
    evidence = {
        "kind": problem.kind,
        "rows": len(cases),
        "groups": verdict.groups,
        "margins": verdict.margins,
        "trivial": {"rule": verdict.rule, "scores": verdict.baseline},
    }
    if cases[0].confidence is None and isinstance(cases[0].gold, float):
        worst = sorted(cases, key=lambda case: -abs(case.gold - case.predicted))
        points = cases[:: math.ceil(len(cases) / _POINTS)]
        evidence["residuals"] = [[case.gold, case.predicted] for case in points]
    else:
        cases.sort(key=lambda case: -(case.confidence or 0))
        is_right = problem.is_right if isinstance(problem, Reported) else operator.eq
        right = np.array([is_right(case.gold, case.predicted) for case in cases])
        worst = [case for case, correct in zip(cases, right, strict=True) if not correct]
        if cases[0].confidence is not None:
            evidence |= _confidence_evidence(np.array([case.confidence for case in cases]), right)
        gold, predicted = [case.gold for case in cases], [case.predicted for case in cases]
        evidence["confusions"] = count_confusions(problem, gold, predicted)
    if isinstance(problem, Selective) and problem.min_precision:
        evidence["promise"] = [problem.min_precision, problem.state.get(MIN_CONFIDENCE)]
    if isinstance(problem, Selective) and problem.abstains:
        evidence["refused"] = _reasons_for_refusals(problem, cases)
    if isinstance(problem, Classification):
        evidence["focus"] = focus_evidence(
            problem, verdict.outcomes, verdict.row_groups, verdict.margins
        )
        evidence["agreement"] = agreement_evidence(problem, scored)
    if isinstance(problem, Searching):
        ranks = np.array([1 if case.gold == case.predicted else case.rank for case in cases])
        evidence["ranks"] = [(ranks <= depth).mean() for depth in range(1, _DEPTH + 1)]
    chunks = list(scored.chunks)

    @functools.lru_cache(maxsize=1)
    def rows_and_outputs(number: int) -> tuple[Rows, dict[str, list[Any]]]:
        rows = chunks[number].rows()
        return rows, _output_columns(chunks[number], rows, problem)

    worst = worst[:_MISTAKES]
    shown = {}
    for case in sorted(worst, key=lambda case: case.chunk):  # so that each chunk is rendered once
        shown[id(case)] = _describe_mistake(problem, case, *rows_and_outputs(case.chunk))
    return evidence | {"mistakes": [shown[id(case)] for case in worst]}


def _labelled_cases(number: int, answered: Answered, problem: Problem) -> list[_Case]:
    """Return each labelled row of a chunk with its right answer and its prediction."""
    rows = answered.rows()
    labelled = np.flatnonzero(problem.labelled(rows)).tolist()
    if not labelled:
        return []
    outcome, unknown = answered.outcome(problem), [None] * len(labelled)
    confidences = _output_columns(answered, rows, problem).get("confidence")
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


def _output_columns(answered: Answered, rows: Rows, problem: Problem) -> dict[str, list[Any]]:
    options = PredictOptions(top_k=_RANKED if isinstance(problem, Searching) else None)
    return problem.render(answered.decoded[problem.name], rows, options)


def _reasons_for_refusals(problem: Selective, cases: list[_Case]) -> dict[str, int | None]:
    """Count the rows that are not accepted, each under the first reason that applies."""
    refused = [case for case in cases if not case.accepted]
    is_sure = problem.reaches_min_confidence(np.array([case.confidence for case in refused]))
    novel = sum(case.familiar is False for case in compress(refused, is_sure))
    return {
        "unsure": int((~is_sure).sum()),
        "novel": None if cases[0].familiar is None else novel,
        "rejected": int(is_sure.sum()) - novel,
    }


def _confidence_evidence(confidences: Array, right: Array) -> dict[str, Any]:
    """Return the reliability and coverage curves of rows sorted by falling confidence."""
    bands = np.minimum(np.nan_to_num(confidences) * _BANDS, _BANDS - 1).astype(int)
    wanted = np.linspace(0, len(right), _COVERAGES + 1)[1:].round().clip(min=1).astype(int)
    # A threshold takes all the rows of one confidence, or none of them.
    counts = np.unique(np.searchsorted(-confidences, -confidences[wanted - 1], side="right"))
    in_bands = (bands == band for band in np.unique(bands))
    return {
        "reliability": [
            [confidences[rows].mean(), right[rows].mean(), int(rows.sum())] for rows in in_bands
        ],
        "sure_mistakes": int((~right & (confidences >= _HIGH_CONFIDENCE)).sum()),
        "coverage": [
            [n / len(right), right[:n].mean(), confidences[n - 1]] for n in counts.tolist()
        ],
    }


def count_confusions(problem: Problem, gold: list[Any], predicted: list[Any]) -> list[list[Any]]:
    """Count each pair of a gold and a predicted label. None stands for no label at that place."""
    if not isinstance(problem, Labelled):
        return []
    pairs: Counter[tuple[str | None, str | None]] = Counter()
    for truth, answer in zip(map(problem.parts, gold), map(problem.parts, predicted), strict=True):
        pairs.update((truth.get(place), answer.get(place)) for place in truth | answer)
    return [[*pair, count] for pair, count in pairs.most_common()]


def _describe_mistake(
    problem: Problem, case: _Case, rows: Rows, columns: dict[str, list[Any]]
) -> dict[str, Any]:
    """Return a wrong row as the report shows it: its place, marked-up inputs and answers."""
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
            lines = marked_lines(text, sides, is_cut=isinstance(problem, Labelled))
            inputs += [[name, *line] for line in lines]
        elif not cfg.aligned_with:
            inputs.append([name, "", [[shortened(text), None]]])
    place = next(row.table.short_places())
    answers: dict[str, Any] = {}
    if isinstance(problem, Searching):
        answers = {"ranked": _ranked_candidates(case, cells)}
    elif not (gold and isinstance(problem, Labelled)):  # or else the marks show the answers
        answers = {"gold": case.gold, "predicted": case.predicted}
    return {"place": place, "confidence": case.confidence, "inputs": inputs, **answers}


def marked_lines(
    text: str, sides: dict[str, list[Mark]], *, is_cut: bool = True
) -> list[list[Any]]:
    """Return each side's name and the pieces of its text. Crossing marks take further lines."""
    if is_cut:
        text, sides = _excerpt_at_first_mistake(text, sides)
    agreed = set.intersection(*map(set, sides.values()))
    return [
        [side, _split_at_marks(text, line, agreed)]
        for side, marks in sides.items()
        for line in _nesting_lines(marks)
    ]


def _ranked_candidates(case: _Case, cells: dict[str, Any]) -> list[list[Any]]:
    """Return [rank, text, confidence, is right] for the top candidates and for the right one."""
    suffixes = ["", *(f"_{place}" for place in range(2, _RANKED + 1))]
    lines: list[list[Any]] = [
        [place, cells[f"prediction{end}"], cells[f"confidence{end}"], place == case.rank]
        for place, end in enumerate(suffixes, 1)
        if f"prediction{end}" in cells
    ]
    if case.rank and case.rank > len(lines):
        lines.append([int(case.rank) if np.isfinite(case.rank) else None, case.gold, None, True])
    return [[place, shortened(text), *rest] for place, text, *rest in lines]


def _excerpt_at_first_mistake(
    text: str, sides: dict[str, list[Mark]]
) -> tuple[str, dict[str, list[Mark]]]:
    """Cut a long text down to the stretch around its first mistake, keeping each mark whole."""
    marks_of_all = set().union(*sides.values())
    disputed = marks_of_all - set.intersection(*map(set, sides.values()))
    if len(text) <= _CHARACTERS or not disputed:
        return text, sides
    first = min(disputed)[0]
    start = max(0, first - _CHARACTERS_AROUND)
    stop = start + _CHARACTERS
    for mark_start, mark_stop, _ in sorted(marks_of_all):
        if mark_start < stop:
            stop = max(stop, mark_stop)
    for mark_start, mark_stop, _ in sorted(marks_of_all, key=lambda mark: -mark[1]):
        if mark_stop > start:
            start = min(start, mark_start)
    lead = "… " if start > 0 else ""
    tail = " …" if stop < len(text) else ""
    shift = len(lead) - start
    return lead + text[start:stop] + tail, {
        side: [(a + shift, b + shift, label) for a, b, label in marks if start <= a < stop]
        for side, marks in sides.items()
    }


def _nesting_lines(marks: list[Mark]) -> list[list[Mark]]:
    """Deal marks into lines within which they nest, outer ones first, and never cross."""
    lines: list[list[Mark]] = [[]]
    for mark in sorted(marks, key=lambda mark: (mark[0], -mark[1])):
        for line in lines:
            if not any(mark[0] < stop < mark[1] for _, stop, _ in line):
                line.append(mark)
                break
        else:
            lines.append([mark])
    return lines


def shortened(text: str, end: int = _CHARACTERS // 2) -> str:
    """Return a text, or if it is long, `end` characters from each end around an ellipsis."""
    return text if len(text) <= 2 * end else f"{text[:end]} … {text[-end:]}"


def _split_at_marks(
    text: str, marks: list[Mark], agreed: set[Mark], offset: int = 0
) -> list[list[Any]]:
    """Split a text into [text, None] and [text, label, whether `agreed` has the mark] pieces.

    In a piece that has marks within it, a list of pieces takes the place of the text.
    """

    def part(start: int, stop: int) -> str:
        end = _CHARACTERS_AROUND if marks else _CHARACTERS // 2
        return shortened(text[start - offset : stop - offset], end)

    pieces: list[list[Any]] = []
    done = offset
    for number, mark in enumerate(marks):
        start, stop, label = mark
        if start >= done:
            inner = [later for later in marks[number + 1 :] if later[0] < stop]
            content: Any = part(start, stop)
            if inner:
                marked = text[start - offset : stop - offset]
                content = _split_at_marks(marked, inner, agreed, start)
            pieces += [[part(done, start), None], [content, label, mark in agreed]]
            done = stop
    return [*pieces, [part(done, offset + len(text)), None]]
