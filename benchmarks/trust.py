"""Whether `min_precision`, `novelty`, `audit` and `compare` keep their word, on Banking77."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.common import dataset, machine, parser_for
from learningmachine import LearningMachine
from learningmachine.config.loader import load_config
from learningmachine.console import log_held_back
from learningmachine.inspection.audit import audit_labels
from learningmachine.problems.abstention import Trials
from learningmachine.problems.metrics.metric import MetricCollection, find_metric
from learningmachine.problems.problem import Outcome
from learningmachine.reports import significance

_PRECISION, _SPLITS, _CALIBRATING = 0.95, 20, 1000


def config(rows: pd.DataFrame, folder: Path, template: str | None = None) -> dict[str, object]:
    rows.to_csv(folder / "rows.csv", index=False)
    keys = {"problem": "classification", "inputs": ["text"], "target": "category"}
    return keys | {
        "data": {"train": folder / "rows.csv"},
        "output": folder / "run",
        "template": template,
    }


def trained(rows: pd.DataFrame, folder: Path, template: str | None = None) -> LearningMachine:
    (model := LearningMachine(config(rows, folder, template))).train(force=True)
    return model


def precision(train: pd.DataFrame, test: pd.DataFrame, folder: Path) -> str:
    """Each split fits the threshold on 1,000 test rows, and tries it on the others."""
    answers = trained(train, folder).predict(test)
    sure, right = (
        answers["confidence"].to_numpy(),
        (answers["prediction"] == test["category"]).to_numpy(),
    )
    held, gaps = [], []
    for seed in range(50 * _SPLITS):
        some, others = np.split(np.random.default_rng(seed).permutation(len(test)), [_CALIBRATING])
        fitted, tried = (Trials.of(sure[rows], right[rows], rows) for rows in (some, others))
        accepted = sure[others] >= (fitted.threshold(_PRECISION) or 2)
        best = tried.answers[tried.precisions >= _PRECISION].max() / len(others)
        held.append(right[others][accepted].mean() >= _PRECISION)
        gaps.append(100 * (best - accepted.mean()))
    return (
        f"| A precision of 95% | Held in {sum(held[:_SPLITS])} of {_SPLITS} splits, and in"
        f" {np.mean(held):.0%} of {len(held):,}. Coverage is {np.mean(gaps):.1f} points below the"
        " best threshold's |"
    )


def novelty(train: pd.DataFrame, test: pd.DataFrame, folder: Path, template: str | None) -> str:
    areas = []
    for seed in range(1, 4):
        names = np.random.default_rng(seed).permutation(sorted(set(train["category"])))
        left_out = names[: len(names) // 4]
        model = trained(train[~train["category"].isin(left_out)], folder, template)
        answers, is_new = model.predict(test, novelty=True), test["category"].isin(left_out)
        areas.append([roc_auc_score(is_new, own) for own in (answers.novelty, -answers.confidence)])
    ours, theirs = np.mean(areas, axis=0)
    name = template or "the default"
    return (
        f"| Novelty, by {name} | AUROC {ours:.3f}, against {theirs:.3f} for the top probability |"
    )


def audit(train: pd.DataFrame, folder: Path, template: str | None) -> str:
    random, rows = np.random.default_rng(0), train.assign(planted=False)
    names, planted = sorted(set(rows["category"])), random.permutation(len(rows))[: len(rows) // 20]
    for row in planted:
        wrong = random.choice([name for name in names if name != rows.at[row, "category"]])
        rows.loc[row, ["category", "planted"]] = wrong, True
    loaded = load_config(config(rows, folder, template))
    table = audit_labels(loaded, 5, folder / "suspects.tsv").table()
    found = np.mean([cell == "True" for cell in table.cells("planted")[: len(planted)]])
    return (
        f"| Planted errors, by {template or 'the default'} | {found:.1%} among as many suspects |"
    )


def false_alarms(metric: str, rows: int, pairs: int) -> str:
    """Two models of ten classes are each right on 85% of the rows, and find the same rows hard."""
    random, alarms = np.random.default_rng(0), 0
    metrics = {metric: find_metric(metric, "classification")}

    def board() -> MetricCollection:
        return MetricCollection(None, metrics)  # type: ignore[arg-type]

    for _ in range(pairs):
        gold, chances = random.integers(10, size=rows), random.beta(1.7, 0.3, rows)
        right = random.random((2, rows)) < chances
        sides = [
            Outcome(gold, own) for own in (gold + ~right * random.integers(1, 10, (2, rows))) % 10
        ]
        if metric == "accuracy":
            fixed, broken = (right[1] & ~right[0]).sum(), (right[0] & ~right[1]).sum()
            test = significance.mcnemar(fixed, broken, rows)
        else:
            scores = [metrics[metric].score(metrics[metric].statistic(own)) for own in sides]
            test = significance.jackknife(
                [([side], board) for side in sides], [np.arange(rows)], scores[1] - scores[0]
            )
        alarms += test.p_value < significance.LEVEL
    result = f"Called different in {alarms / pairs:.1%} of {pairs:,}"
    return f"| Equal models, by {metric} on {rows:,} rows | {result} |"


def main() -> None:
    parser = parser_for(__doc__)
    jobs = ["precision", "novelty", "audit", "compare"]
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    options = parser.parse_args()
    print(f"{machine()}\n\n| Job | Result |\n|---|---|")
    with tempfile.TemporaryDirectory() as scratch, log_held_back():
        folder = dataset("banking77", scratch, options.source)
        train, test = (pd.read_csv(folder / f"{name}.tsv", sep="\t") for name in ("train", "test"))
        if "precision" in options.jobs:
            print(precision(train, test, folder), flush=True)
        for template in (None, "linear") * ("novelty" in options.jobs):
            print(novelty(train, test, folder, template), flush=True)
        for template in (None, "linear") * ("audit" in options.jobs):
            print(audit(train, folder, template), flush=True)
        for case in [("accuracy", 200, 2000), ("accuracy", 2000, 2000), ("macro_f1", 1000, 400)]:
            if "compare" in options.jobs:
                print(false_alarms(*case), flush=True)


if __name__ == "__main__":
    main()
