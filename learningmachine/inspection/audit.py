"""The command `audit`: which training labels are likely wrong, by out-of-fold predictions."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from learningmachine.config.config import Config
from learningmachine.console import log_held_back
from learningmachine.data.arrays import Array
from learningmachine.data.row_keys import copy_keys
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reader import check_fits_in_memory
from learningmachine.data.tables.table import Table, distinct_names, fold
from learningmachine.data.tables.writer import check_cells
from learningmachine.dataset.findings import with_data_findings, with_target_keys
from learningmachine.dataset.setup import check_before_reading
from learningmachine.dataset.split import TEST
from learningmachine.errors import UserError, counted, quoted
from learningmachine.events import Listener, ignore
from learningmachine.files import scratch_folder
from learningmachine.fitters.pipeline import as_trial, fit_trial
from learningmachine.inspection.duplicates import Example, examples_in
from learningmachine.inspection.inputs import AUDIT_COLUMNS
from learningmachine.model.corpus import read_train
from learningmachine.model.model import Model
from learningmachine.model.plan import plan_of
from learningmachine.model.processor import Processor
from learningmachine.model.scores import Answered, calibrated
from learningmachine.problems.capabilities import SUSPECT, Auditable
from learningmachine.problems.problem import PredictOptions, Problem
from learningmachine.reports.evidence import count_confusions
from learningmachine.search.cross_validation import check_folds, cross_validate
from learningmachine.storage.model_folder import load_model

log = logging.getLogger(__name__)

_PAIRS_SHOWN, _FEWEST_CONFUSIONS = 5, 3


@dataclass
class _Findings:
    """One target's suspicions and suggested labels by row, and its counts of confusions."""

    suspicions: Array
    suggested: list[Any]
    labels: Counter[str] = field(default_factory=Counter)
    confused: Counter[tuple[str, str]] = field(default_factory=Counter)


def audit_labels(config: Config, folds: int, out: Path, events: Listener = ignore) -> "Audit":
    """Find likely wrong labels: each row is judged by a model that was fitted without its fold.

    Nothing is written, but cells that `out` could not hold are refused before the slow work.
    """
    check_folds(folds)
    if not (train := config.data.train):
        raise UserError(f'{config.where("data")}: add the key "train", the rows to audit.')
    check_before_reading(plan_of(config))
    config = _for_judging(with_data_findings(replace(config, auto=None)))
    plan, processor = plan_of(config), Processor.for_reading(config)
    problems = {name: p for name, p in plan.problems.items() if isinstance(p, Auditable)}
    if not problems:
        raise UserError(
            f"{config.where('targets')}: `audit` judges classes, tags, spans and numbers. For"
            " these labels, look at the mistakes in the report."
        )
    wanted = processor.wanted(labels=True)
    for column in wanted.required:
        if fold(column) in AUDIT_COLUMNS:
            raise UserError(
                f"{config.where('data')}: `audit` adds a column {quoted(column)} of its own."
                " Rename yours."
            )
    check_fits_in_memory(train, config.data, wanted, "audit", "Audit it in parts.")
    chunks = list(read_train(config.data, processor))
    _refuse_if_learnt(config, chunks)
    audit = Audit(processor, chunks, list(problems))
    check_cells([audit.table()], out)
    cross_validate(config, folds, lambda config: audit.judge_fold(config, events), events)
    for name, findings in audit.findings.items():
        findings.suspicions = problems[name].rescale_suspicions(findings.suspicions)
    return audit


def _for_judging(config: Config) -> Config:
    """Return the config with no threshold, which would suggest labels that it finds unlikely."""
    for name, cfg in config.targets.items():
        keys = dict.fromkeys(filter(cfg.options.get, ("min_recall", "threshold")))
        config = with_target_keys(config, name, keys)
    if solver := config.training.solver:  # its own folds are enough
        training = replace(config.training, solver=replace(solver, out_of_fold=False))
        config = replace(config, training=training)
    return config


class Audit:
    """The training rows, and what the folds' models have made of their labels."""

    def __init__(self, processor: Processor, chunks: list[Rows], targets: list[str]) -> None:
        self._processor, self._chunks, count = processor, chunks, sum(map(len, chunks))
        self.findings = {t: _Findings(np.full(count, np.nan), [""] * count) for t in targets}
        self._conflicts = self._find_conflicts()

    def table(self) -> Table:
        """Return every row, the most suspect first. A row with no label has no suspicion."""
        tables = [rows.table for rows in self._chunks]
        spelt = {fold(name): name for table in tables for name in distinct_names(table.header)}
        for gathering in self._processor.wanted(labels=True).gatherings:
            # Labels are corrected where they are read from.
            if gathering.replaces_its_column and fold(gathering.sources[0]) in spelt:
                del spelt[fold(gathering.column)]
        columns: dict[str, list[Any]] = {key: [] for key in spelt}
        for table in tables:
            cells = dict(zip(map(fold, distinct_names(table.header)), table.columns, strict=False))
            for key, column in columns.items():
                column += cells.get(key, [""] * len(table))
        lines = [line for table in tables for line in table.lines]
        files = [table.source for table in tables for _ in table.lines]
        added: dict[str, list[Any]] = {"file": files, "line": lines}
        for name, findings in self.findings.items():
            rounded = findings.suspicions.round(6).tolist()
            numbers = [None if np.isnan(value) else value for value in rounded]
            added[self._processor.key(name, "suggested")] = findings.suggested
            added[self._processor.key(name, "suspicion")] = numbers
        added["conflicts_with"] = [self._conflicts.get(row, "") for row in range(len(lines))]
        tokenised = self._processor.tokenised_columns
        whole = Table("", list(spelt.values()), list(columns.values()), lines, tokenised=tokenised)
        order = np.argsort(-self._row_suspicions, kind="stable")
        return whole.with_columns(added).take(order.tolist())

    def summary(self) -> Iterator[str]:
        """Yield sentences that sum up the findings."""
        worst = self._row_suspicions
        yield (
            f"The model disagrees with {(worst > SUSPECT).sum():,} of {counted(len(worst), 'row')},"
            f" and with {(worst > 0.9).sum():,} firmly (a suspicion over 0.9)."
        )
        if self._conflicts:
            yield (
                f"{counted(len(self._conflicts), 'row')} have the same text as a row with another"
                " label. `conflicts_with` says where."
            )
        for findings in self.findings.values():
            shares = {
                pair: count / sum(map(findings.labels.__getitem__, pair))
                for pair, count in findings.confused.items()
                if count >= _FEWEST_CONFUSIONS
            }
            is_binary = len(findings.labels) == 2  # merging would leave nothing to tell apart
            pairs = sorted(shares, key=lambda pair: -shares[pair])[:_PAIRS_SHOWN]
            if pairs and is_binary:
                yield "Agree on where the line runs between the two labels:"
            elif pairs:
                yield "These labels overlap most. Merge them, or agree on where the line runs:"
            for first, second in pairs:
                count, share = findings.confused[first, second], shares[first, second]
                times = f"confused {count:,} times, which is {share:.0%} of their cases"
                yield f"  {quoted(first)} and {quoted(second)}: {times}"

    @property
    def _row_suspicions(self) -> Array:
        by_target = [findings.suspicions for findings in self.findings.values()]
        return np.max([np.nan_to_num(suspicions, nan=-1) for suspicions in by_target], 0)

    def judge_fold(self, config: Config, events: Listener) -> None:
        """Fit a model without one fold, and note what it makes of that fold's rows."""
        with scratch_folder() as cache:
            fit, start = fit_trial(as_trial(config, cache), events), 0
        for rows in self._chunks:
            if len(places := np.flatnonzero(fit.split.roles[start : start + len(rows)] == TEST)):
                self._record_suspicions(fit.model, rows.table.take(places.tolist()), start + places)
            start += len(rows)

    def _record_suspicions(self, model: Model, table: Table, numbers: Array) -> None:
        with log_held_back():
            predictions = model.predictions_on([table]).kept()
        (answered,) = predictions.chunks
        rows = answered.rows()
        problems = calibrated(predictions.processor, model.calibration).problems
        for name, findings in self.findings.items():
            problem, decoded = problems[name], answered.decoded[name]
            assert isinstance(problem, Auditable)
            if (labelled := problem.labelled(rows)).any():
                suspicions = problem.suspicions(answered.gold[name], decoded)
                findings.suspicions[numbers[labelled]] = suspicions[labelled]
                _count_confusions(problem, answered, findings)
            suggested = problem.render(decoded, rows, PredictOptions())["prediction"]
            for number, label in zip(numbers.tolist(), suggested, strict=True):
                findings.suggested[number] = label

    def _find_conflicts(self) -> dict[int, str]:
        """Map each row to the place of a row with the same inputs and another label, if any."""
        problems = [self._processor.problems[name] for name in self.findings]
        examples = [example for rows in self._chunks for example in examples_in(rows, problems)]
        places = (place for rows in self._chunks for place in rows.table.short_places())
        variants: dict[int, dict[Example, str]] = defaultdict(dict)
        for example, place in zip(examples, places, strict=True):
            if example:
                variants[example.key].setdefault(example, place)

        def rival_of(example: Example) -> str | None:
            others = variants[example.key].items()
            return next((place for other, place in others if example.clash_with(other)), None)

        rivals = {row: rival_of(example) for row, example in enumerate(examples) if example}
        return {row: place for row, place in rivals.items() if place}


def _refuse_if_learnt(config: Config, chunks: list[Rows]) -> None:
    """Refuse an `init_from` or teacher model that has learnt the rows and would hide errors."""
    teacher = config.training.teacher
    earlier = {"init_from": config.training.init_from, "teacher": teacher and teacher.model}
    for key, folder in earlier.items():
        if not folder or config.data.keep_seen:
            continue
        seen = load_model(folder).seen
        if count := sum(int(seen.has_learnt(copy_keys(rows)).sum()) for rows in chunks):
            raise UserError(
                f"{config.where('training', key)}: this model has learnt {count:,} of the rows, and"
                f" would hide their wrong labels. Audit with `--set training.{key}=null`."
            )


def _count_confusions(problem: Problem, answered: Answered, findings: _Findings) -> None:
    outcome = answered.outcome(problem)
    sides = map(problem.spell, (outcome.gold, outcome.predicted))
    for gold, predicted, count in count_confusions(problem, *sides):
        findings.labels[gold] += count
        if gold != predicted and None not in (gold, predicted):
            findings.confused[min(gold, predicted), max(gold, predicted)] += count
