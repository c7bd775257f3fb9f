"""The command `compare`: two models on the same labelled rows."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.config.sections import DataSection, texts_among
from learningmachine.console import log_held_back
from learningmachine.data.arrays import Array
from learningmachine.data.row_keys import copy_keys, linked_groups
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reading import check_fits_in_memory, name_of
from learningmachine.data.tables.table import fold
from learningmachine.errors import UserError, counted, listed, quoted
from learningmachine.pipeline.corpus import read_labelled
from learningmachine.pipeline.model import Model
from learningmachine.pipeline.processor import Chunk
from learningmachine.pipeline.scores import calibrated
from learningmachine.pipeline.seen_rows import refuse_if_all_are_copies, report_copies
from learningmachine.problems.capabilities import Reported
from learningmachine.problems.metrics.metric import (
    MetricCollection,
    first_metric,
    metrics_of,
    score_of,
)
from learningmachine.problems.problem import Outcome, Problem
from learningmachine.reports import significance, tables
from learningmachine.reports.evidence import confusions_of, shortened
from learningmachine.reports.wording import number

log = logging.getLogger(__name__)

_ROWS_SHOWN = 20


@dataclass(frozen=True)
class _Side:
    """One model's answers on the labelled rows, with each row's place and text."""

    problem: Problem
    outcomes: list[Outcome]
    gold: list[Any]
    predicted: list[Any]
    rows: list[tuple[str, str]]
    groups: list[Array]

    def board(self) -> MetricCollection:
        return MetricCollection(self.problem, dict([first_metric(self.problem)]))

    @property
    def score(self) -> float:
        return score_of(self.outcomes, self.board())

    @property
    def merits(self) -> list[float]:
        """For each row, 1 if it is right and 0 if not; or for a number, less its error."""
        problem, pairs = self.problem, zip(self.gold, self.predicted, strict=True)
        if problem.kind == "regression":
            return [-abs(gold - predicted) for gold, predicted in pairs]
        is_right = problem.is_right if isinstance(problem, Reported) else lambda a, b: a == b
        return [is_right(gold, predicted) for gold, predicted in pairs]


def compare(
    models: list[tuple[str, Model, DataSection]], files: list[Path], metric: str | None
) -> dict[str, Any]:
    """Each model has its name, and its way to read files. The second is set against the first."""
    names, both, settings = zip(*models, strict=True)
    targets = _shared_targets(models)
    metric = metric or first_metric(both[0].problems[targets[0]])[0]
    wanted = both[0].processor.wanted(labels=False)
    check_fits_in_memory(files, settings[0], wanted, "compare", "Draw a sample.")
    learnt = _places_of_training_rows(models, targets, files)
    first, second = (
        _answers(name, model.scored_by(target, [metric], "--metric"), target, files, cfg, learnt)
        for (name, model, cfg), target in zip(models, targets, strict=True)
    )
    if [place for place, _ in first.rows] != [place for place, _ in second.rows]:
        raise UserError(f"{name_of(files)}: the models leave out different rows as bad. Fix those.")
    if not first.rows:
        raise UserError(f"{name_of(files)}: column {quoted(first.problem.column)} is empty.")
    changes = [b - a for a, b in zip(first.merits, second.merits, strict=True)]
    fixed, broken = (
        [row for row, change in enumerate(changes) if sign * change > 0] for sign in (1, -1)
    )
    scores = [first.score, second.score]
    by_row = metric == "accuracy" and first.problem.kind in ("classification", "multi_label")
    # Either model may know of groups that the other does not.
    keys = [np.concatenate(side.groups) + 1 for side in (first, second)]
    numbers = linked_groups(np.stack([keys[0], -keys[1]], axis=1))
    if by_row and numbers.max() + 1 == len(numbers):
        test = significance.mcnemar(len(fixed), len(broken), len(changes))
    else:
        sides = [(own.outcomes, own.board) for own in (first, second)]
        groups = np.split(numbers, np.cumsum(list(map(len, first.groups)))[:-1])
        test = significance.jackknife(sides, groups, scores[1] - scores[0])
    found = {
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
    higher = metrics_of(first.problem)[metric].higher_is_better
    examples = {
        "fixed": _shown(fixed, changes, first, second),
        "broken": _shown(broken, changes, first, second),
    }
    return found | {"verdict": _verdict(found, higher), "examples": examples}


def _shared_targets(models: list[tuple[str, Model, DataSection]]) -> list[str]:
    """Each model's target for the first column that both predict."""
    by_column = [
        {(fold(own.column), own.kind): name for name, own in model.problems.items()}
        for _, model, _ in models
    ]
    if not (shared := next((key for key in by_column[0] if key in by_column[1]), None)):
        ours, theirs = (listed(f"{column} ({kind})" for column, kind in own) for own in by_column)
        raise UserError(
            f"{models[0][0]} predicts {ours}, and {models[1][0]} {theirs}. Name two models of one"
            " target."
        )
    return [own[shared] for own in by_column]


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
        only = replace(scored.processor, problems={target: scored.processor.problems[target]})
        with log_held_back():  # scoring reads the rows again, and says the same
            total = 0
            for rows in read_labelled(files, cfg, only):
                is_learnt = model.seen.has_learnt(copy_keys(rows))
                places.update(compress(rows.table.places(), is_learnt))
                total += len(rows)
    report_copies(name_of(files), len(places), total)
    refuse_if_all_are_copies(name_of(files), len(places), total)
    return places


def _answers(
    name: str, model: Model, target: str, files: list[Path], cfg: DataSection, learnt: set[str]
) -> _Side:
    model = replace(model, processor=replace(model.processor, group_by=cfg.group_columns))
    problem = model.processor.problems[target]
    only = replace(model.processor, problems={target: problem})
    places: list[tuple[str, str]] = []

    def chunks() -> Iterator[Chunk]:
        for rows in read_labelled(files, cfg, only):
            rows = rows.without([n for n, at in enumerate(rows.table.places()) if at in learnt])
            if not len(rows):
                continue
            places.extend(_places(rows, problem))
            others = {
                own.column for own in model.problems.values() if not rows.table.has(own.column)
            }
            table = rows.table.with_columns({column: [None] * len(rows) for column in others})
            yield model.processor.encode(replace(rows, table=table), labels=False)

    predictions = model.predictions(chunks())
    scoring = calibrated(predictions.processor, model.calibration).problems[target]
    with log_held_back() as lines:
        predictions = replace(predictions, chunks=[a.without_vectors() for a in predictions.chunks])
        outcomes = [own.outcome(scoring) for own in predictions.chunks]
    for level, line in lines:
        log.log(level, "For %s: %s", name, line)
    outcomes = [own for own in outcomes if len(own.gold)]
    gold = [answer for own in outcomes for answer in scoring.spell(own.gold)]
    predicted = [answer for own in outcomes for answer in scoring.spell(own.predicted)]
    groups = [numbers for numbers in predictions.groups(target) if len(numbers)]
    return _Side(scoring, outcomes, gold, predicted, places, groups)


def _places(rows: Rows, problem: Problem) -> Iterator[tuple[str, str]]:
    texts = zip(*map(rows.texts, texts_among(rows.inputs) or rows.inputs), strict=True)
    for place, own, known in zip(
        rows.table.short_places(), texts, problem.labelled(rows), strict=True
    ):
        if known:
            yield place, shortened(" | ".join(own))


def _changes_by_label(first: _Side, second: _Side) -> dict[str, list[dict[str, Any]]]:
    """Those that got worse and better, each with its rows and F1s, the largest change first."""
    before, after = (
        {
            fold(row["label"]): row
            for row in tables.per_class(confusions_of(own.problem, own.gold, own.predicted))
        }
        for own in (first, second)
    )
    labels = [
        {"label": row["label"], "rows": row["count"], "f1": [row["f1"], after[key]["f1"]]}
        for key, row in before.items()
        if key in after
    ]
    labels.sort(key=lambda own: -own["rows"] * abs(own["f1"][1] - own["f1"][0]))
    return {
        "worse": [own for own in labels if own["f1"][1] < own["f1"][0]],
        "better": [own for own in labels if own["f1"][1] > own["f1"][0]],
    }


def _shown(rows: list[int], changes: list[float], first: _Side, second: _Side) -> list[list[Any]]:
    """The largest changes, or rows from all over the file: place, text, label and both answers."""
    spread = (
        rows[:: max(1, len(rows) // _ROWS_SHOWN)] if first.problem.kind != "regression" else rows
    )
    return [
        [*first.rows[row], *(_written(first, own) for own in answers)]
        for row in sorted(spread, key=lambda row: -abs(changes[row]))[:_ROWS_SHOWN]
        for answers in [(second.gold[row], first.predicted[row], second.predicted[row])]
    ]


def _written(side: _Side, answer: Any) -> str:
    if isinstance(answer, float):
        return number(answer)
    if not isinstance(answer, list):
        return shortened(str(answer))
    items = (":".join(map(str, own)) if isinstance(own, tuple) else str(own) for own in answer)
    return shortened((" " if side.problem.tokenised else ", ").join(items))


def _verdict(found: dict[str, Any], higher_is_better: bool) -> str:
    (first, second), difference = found["models"], found["difference"]
    before, after = map(number, found["scores"])
    figures = (
        f"its {found['metric']} is {after} against {before} on {counted(found['rows'], 'row')}"
    )
    if not (difference or found["fixed"] or found["broken"]):
        return f"These rows show no difference between {second} and {first}: {figures}."
    if math.isnan(found["p_value"]):
        return f"These rows cannot tell {second} from {first}: {figures}. Compare on more."
    chance = "p < 0.001" if found["p_value"] < 0.001 else f"p = {found['p_value']:.2g}"
    if found["p_value"] >= significance.LEVEL:
        return f"{second} may be as good as {first}: {figures}, which can be luck ({chance})."
    word = "better" if (difference > 0) == higher_is_better else "worse"
    return f"{second} is {word} than {first}: {figures}, which is beyond luck ({chance})."
