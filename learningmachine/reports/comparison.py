"""The command `compare`, which tests whether two models differ on the same labelled rows."""

import logging
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.config.sections import DataSection, text_inputs
from learningmachine.console import log_held_back
from learningmachine.data.arrays import Array
from learningmachine.data.row_keys import copy_keys, linked_groups
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import check_fits_in_memory, name_of
from learningmachine.data.tables.table import fold
from learningmachine.errors import UserError, argument, counted, listed, quoted
from learningmachine.model.corpus import read_labelled
from learningmachine.model.model import Model
from learningmachine.model.processor import Chunk
from learningmachine.model.scores import calibrated
from learningmachine.model.seen_rows import refuse_if_all_are_copies, report_copies
from learningmachine.problems.capabilities import Labelled, Reported, Windowed
from learningmachine.problems.metrics.metric import (
    MetricCollection,
    first_metric,
    reported_metrics,
    score_outcomes,
)
from learningmachine.problems.problem import Outcome, Problem
from learningmachine.reports import significance, tables
from learningmachine.reports.evidence import count_confusions, marked_lines, shortened
from learningmachine.reports.number_format import number

log = logging.getLogger(__name__)

_ROWS_SHOWN = 20


@dataclass(frozen=True)
class _Answers:
    """One model's answers on the labelled rows, with each row's place and text."""

    problem: Problem
    outcomes: list[Outcome]
    gold: list[Any]
    predicted: list[Any]
    rows: list[tuple[str, str]]
    groups: list[Array]
    row_at: Callable[[int], Rows]
    """Returns the labelled row of a number."""

    def new_metrics(self) -> MetricCollection:
        return MetricCollection(self.problem, dict([first_metric(self.problem)]))

    @property
    def score(self) -> float:
        return score_outcomes(self.outcomes, self.new_metrics())

    @property
    def row_scores(self) -> list[float]:
        """For each row, 1 if it is right and 0 if not, or in regression the negated error."""
        problem, pairs = self.problem, zip(self.gold, self.predicted, strict=True)
        if problem.kind == "regression":
            return [-abs(gold - predicted) for gold, predicted in pairs]
        is_right = problem.is_right if isinstance(problem, Reported) else operator.eq
        return [is_right(gold, predicted) for gold, predicted in pairs]


def compare(
    models: list[tuple[str, Model, DataSection]], files: list[Path], metric: str | None
) -> dict[str, Any]:
    """Compare the second of two models with the first, and return the findings as plain JSON.

    Each model comes with its name and its settings for reading the files.
    """
    names, loaded, settings = zip(*models, strict=True)
    targets = _shared_targets(models)
    metric = metric or first_metric(loaded[0].problems[targets[0]])[0]
    wanted = loaded[0].processor.wanted(labels=False)
    check_fits_in_memory(files, settings[0], wanted, "compare", "Draw a sample.")
    learnt = _places_of_training_rows(models, targets, files)
    named_at = argument("metric")
    first, second = (
        _predict(name, model.scored_by(target, [metric], named_at), target, files, cfg, learnt)
        for (name, model, cfg), target in zip(models, targets, strict=True)
    )
    if [place for place, _ in first.rows] != [place for place, _ in second.rows]:
        raise UserError(f"{name_of(files)}: the models leave out different rows as bad. Fix those.")
    if not first.rows:
        raise UserError(f"{name_of(files)}: column {quoted(first.problem.column)} is empty.")
    changes = [new - old for old, new in zip(first.row_scores, second.row_scores, strict=True)]
    fixed = [row for row, change in enumerate(changes) if change > 0]
    broken = [row for row, change in enumerate(changes) if change < 0]
    scores = [first.score, second.score]
    by_row = metric == "accuracy" and first.problem.kind in ("classification", "multi_label")
    # Either model may know of groups that the other does not.
    keys = [np.concatenate(side.groups) + 1 for side in (first, second)]
    group_ids = linked_groups(np.stack([keys[0], -keys[1]], axis=1))
    if by_row and group_ids.max() + 1 == len(group_ids):
        test = significance.mcnemar(len(fixed), len(broken), len(changes))
    else:
        sides = [(side.outcomes, side.new_metrics) for side in (first, second)]
        groups = np.split(group_ids, np.cumsum(list(map(len, first.groups)))[:-1])
        test = significance.jackknife(sides, groups, scores[1] - scores[0])
    result = {
        "models": list(names),
        "rows": len(changes),
        "left_out": len(learnt),
        "metric": metric,
        "scores": scores,
        "difference": scores[1] - scores[0],
        "interval": test.interval,
        "p_value": test.p_value,
        "fixed": len(fixed),
        "broken": len(broken),
        **_changes_by_label(first, second),
    }
    higher_is_better = reported_metrics(first.problem)[metric].higher_is_better
    examples = {
        "fixed": _examples(fixed, changes, first, second),
        "broken": _examples(broken, changes, first, second),
    }
    verdict = _verdict_sentence(result, higher_is_better)
    return result | {"verdict": verdict, "higher_is_better": higher_is_better, "examples": examples}


def _shared_targets(models: list[tuple[str, Model, DataSection]]) -> list[str]:
    """Return each model's name for the first target that both predict."""
    by_column = [
        {(fold(problem.column), problem.kind): name for name, problem in model.problems.items()}
        for _, model, _ in models
    ]
    shared = next((key for key in by_column[0] if key in by_column[1]), None)
    if not shared:
        first, second = (listed(f"{name} ({kind})" for name, kind in keys) for keys in by_column)
        raise UserError(
            f"{models[0][0]} predicts {first}, and {models[1][0]} {second}. Name two models of one"
            " target."
        )
    return [keys[shared] for keys in by_column]


def _places_of_training_rows(
    models: list[tuple[str, Model, DataSection]], targets: list[str], files: list[Path]
) -> set[str]:
    """Return the file and line of each row that either model has learnt, and so would flatter."""
    places: set[str] = set()
    total = 0
    for (_, model, cfg), target in zip(models, targets, strict=True):
        if cfg.keep_seen or not len(model.seen.learnt):
            continue
        scored = model.scored_by(target, model.processor.targets[target].metrics or [], "")
        processor = replace(scored.processor, problems={target: scored.processor.problems[target]})
        with log_held_back():  # scoring reads the rows again, and says the same
            total = 0
            for rows in read_labelled(files, cfg, processor):
                is_learnt = model.seen.has_learnt(copy_keys(rows))
                places.update(compress(rows.table.places(), is_learnt))
                total += len(rows)
    report_copies(name_of(files), len(places), total)
    refuse_if_all_are_copies(name_of(files), len(places), total)
    return places


def _predict(
    name: str, model: Model, target: str, files: list[Path], cfg: DataSection, learnt: set[str]
) -> _Answers:
    """Return a model's answers on the labelled rows, less those whose places are in `learnt`."""
    model = replace(model, processor=replace(model.processor, group_by=cfg.group_columns))
    problem = model.processor.problems[target]
    one_target = replace(model.processor, problems={target: problem})
    places: list[tuple[str, str]] = []

    def chunks() -> Iterator[Chunk]:
        for rows in read_labelled(files, cfg, one_target):
            rows = rows.without([n for n, at in enumerate(rows.table.places()) if at in learnt])
            if not len(rows):
                continue
            places.extend(_places_and_texts(rows, problem))
            absent = {p.column for p in model.problems.values() if not rows.table.has(p.column)}
            table = rows.table.with_columns({column: [None] * len(rows) for column in absent})
            yield model.processor.encode(replace(rows, table=table), labels=False)

    predictions = model.predictions(chunks())
    scoring = calibrated(predictions.processor, model.calibration).problems[target]
    with log_held_back() as lines:
        answered = [chunk.without_vectors() for chunk in predictions.chunks]
        predictions = replace(predictions, chunks=answered)
        outcomes = [chunk.outcome(scoring) for chunk in predictions.chunks]
    for level, line in lines:
        log.log(level, "For %s: %s", name, line)
    outcomes = [outcome for outcome in outcomes if len(outcome.gold)]
    gold = [answer for outcome in outcomes for answer in scoring.spell(outcome.gold)]
    predicted = [answer for outcome in outcomes for answer in scoring.spell(outcome.predicted)]
    groups = [numbers for numbers in predictions.groups(target) if len(numbers)]
    owners = [(c, row) for c in answered for row in np.flatnonzero(scoring.labelled(c.rows()))]

    def row_at(number: int) -> Rows:
        chunk, row = owners[number]
        return chunk.rows()[np.array([row])]

    return _Answers(scoring, outcomes, gold, predicted, places, groups, row_at)


def _places_and_texts(rows: Rows, problem: Problem) -> Iterator[tuple[str, str]]:
    """Yield the file and line of each labelled row, and its shortened input texts."""
    texts = zip(*map(rows.texts, text_inputs(rows.inputs) or rows.inputs), strict=True)
    places = rows.table.short_places()
    for place, row_texts, is_labelled in zip(places, texts, problem.labelled(rows), strict=True):
        if is_labelled:
            yield place, shortened(" | ".join(row_texts))


def _changes_by_label(first: _Answers, second: _Answers) -> dict[str, list[dict[str, Any]]]:
    """Return the labels whose F1 got worse and those whose F1 got better, largest change first."""
    before, after = (
        {
            fold(row["label"]): row
            for row in tables.per_class(count_confusions(side.problem, side.gold, side.predicted))
        }
        for side in (first, second)
    )
    labels = [
        {"label": row["label"], "rows": row["count"], "f1": [row["f1"], after[key]["f1"]]}
        for key, row in before.items()
        if key in after
    ]
    labels.sort(key=lambda label: -label["rows"] * abs(label["f1"][1] - label["f1"][0]))
    return {
        "worse": [label for label in labels if label["f1"][1] < label["f1"][0]],
        "better": [label for label in labels if label["f1"][1] > label["f1"][0]],
    }


def _examples(
    rows: list[int], changes: list[float], first: _Answers, second: _Answers
) -> list[list[Any]]:
    """Return the place, text, label and both answers of a few of the changed rows."""
    if first.problem.kind != "regression":  # all changes are equal, so draw from the whole file
        rows = rows[:: max(1, len(rows) // _ROWS_SHOWN)]
    examples = []
    for row in sorted(rows, key=lambda row: -abs(changes[row]))[:_ROWS_SHOWN]:
        answers = second.gold[row], first.predicted[row], second.predicted[row]
        spelt = (_format_answer(first, answer) for answer in answers)
        examples.append([*first.rows[row], *spelt, _marked_texts(second, row, answers)])
    return examples


def _marked_texts(side: _Answers, number: int, answers: tuple[Any, ...]) -> list[list[Any]]:
    """Return a row's text once for each answer, with its tags or spans marked, if it has any."""
    if not (isinstance(problem := side.problem, Windowed) and isinstance(problem, Labelled)):
        return []
    row = side.row_at(number)
    by_answer = [problem.marks(answer, row, {}) for answer in answers]
    (name,) = by_answer[0]
    sides = zip(("labelled", "before", "after"), by_answer, strict=True)
    return marked_lines(row.texts(name)[0], {role: marks[name] for role, marks in sides})


def _format_answer(side: _Answers, answer: Any) -> str:
    if isinstance(answer, float):
        return number(answer)
    if not isinstance(answer, list):
        return shortened(str(answer))
    items = (":".join(map(str, item)) if isinstance(item, tuple) else str(item) for item in answer)
    return shortened((" " if side.problem.tokenised else ", ").join(items))


def _verdict_sentence(result: dict[str, Any], higher_is_better: bool) -> str:
    (first, second), difference = result["models"], result["difference"]
    before, after = map(number, result["scores"])
    figures = (
        f"its {result['metric']} is {after} against {before} on {counted(result['rows'], 'row')}"
    )
    if not (difference or result["fixed"] or result["broken"]):
        return f"These rows show no difference between {second} and {first}: {figures}."
    if math.isnan(result["p_value"]):
        return f"These rows cannot tell {second} from {first}: {figures}. Compare on more."
    chance = "p < 0.001" if result["p_value"] < 0.001 else f"p = {result['p_value']:.2g}"
    if result["p_value"] >= significance.LEVEL:
        return f"{second} may be as good as {first}: {figures}, which can be luck ({chance})."
    word = "better" if (difference > 0) == higher_is_better else "worse"
    return f"{second} is {word} than {first}: {figures}, which is beyond luck ({chance})."
