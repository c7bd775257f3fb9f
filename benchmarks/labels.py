"""Labels as teams have them: a promised recall, several raters, ratings and a hierarchy."""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, cohen_kappa_score, precision_recall_curve

from benchmarks.common import dataset, parser_for
from learningmachine import LearningMachine
from learningmachine.console import logging_for_a_program

_RECALL, _TEST_SHARE = 0.9, 0.3
_TOXIC = ["homophobia", "obscene", "insult", "racism", "misogyny", "xenophobia"]


class Bench:
    """Trains four-line configs in a scratch folder."""

    def __init__(self, scratch: str, options: argparse.Namespace) -> None:
        self._scratch, self.options = scratch, options

    def table(self, name: str, split: str = "train") -> pd.DataFrame:
        """Return a public set's rows."""
        path = dataset(name, self._scratch, self.options.source) / f"{split}.tsv"
        quoting = 0 if path.read_text(encoding="utf-8").startswith('"') else 3
        return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False, quoting=quoting)

    def predicted(
        self, train: pd.DataFrame, test: pd.DataFrame, target: Any, seed: int = 0, **keys: Any
    ) -> pd.DataFrame:
        """Train a model, and return its predictions for the test rows."""
        config = {"problem": "classification", "inputs": ["text"], "target": target} | keys
        config |= {"data": {"train": train} | keys.get("data", {})}
        config |= {"training": {"seed": seed, "report": False}}
        if self.options.template:
            config["template"] = self.options.template
        machine = LearningMachine(config | {"output": Path(self._scratch, "run")})
        machine.train(force=True)
        return machine.predict(test[["text"]], probabilities="problem" not in keys)


def _split(table: pd.DataFrame, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return training and test rows, with the copies of a text on one side."""
    texts = pd.factorize(table.text.str.casefold().str.strip())[0]
    is_test = (np.random.default_rng(seed).random(texts.max() + 1) < _TEST_SHARE)[texts]
    return table[~is_test], table[is_test]


def _told(bench: Bench, label: str) -> pd.DataFrame:
    table = bench.table("told_br")
    votes = table[[f"{label}_{number}" for number in (1, 2, 3)]]
    majority = (votes.astype(float).sum(axis=1) >= 2).astype(int).astype(str)
    return pd.concat([table.text, votes, majority.rename("majority")], axis=1)


def recall(bench: Bench) -> Iterator[str]:
    """How often `min_recall` holds on new rows, and the precision beside the best threshold's."""
    jobs = {"SMS spam": (bench.table("sms_spam"), "label", "spam")}
    jobs |= {f"ToLD-Br, {n}": (_told(bench, n), "majority", "1") for n in ("insult", "homophobia")}
    yield "| Set | Positive training rows | Held | Mean recall | Precision | Best threshold's |"
    yield "|---" * 6 + "|"
    for name, (table, column, positive) in jobs.items():
        target, rows = {"column": column, "positive_label": positive, "min_recall": _RECALL}, []
        for seed in range(bench.options.splits):
            train, test = _split(table, seed)
            answers, gold = bench.predicted(train, test, target), test[column] == positive
            chosen = answers.prediction == positive
            precisions, recalls, _ = precision_recall_curve(gold, answers[f"confidence@{positive}"])
            shares = chosen[gold].mean(), gold[chosen].mean(), precisions[recalls >= _RECALL].max()
            rows.append([(train[column] == positive).sum(), *shares])
        held, (count, *means) = sum(row[1] >= _RECALL for row in rows), np.mean(rows, axis=0)
        cells = " | ".join(f"{100 * mean:.1f}" for mean in means)
        yield f"| {name} | {count:.0f} | {held} of {len(rows)} | {cells} |"


def raters(bench: Bench) -> Iterator[str]:
    """Average precision against the majority, after learning from it or from all three raters."""
    yield "| Label | Positive rows | From the majority | From the raters |\n|---|---|---|---|"
    for label in _TOXIC:
        table, scores = _told(bench, label), []
        voted = {"column": label, "raters": [f"{label}_{number}" for number in (1, 2, 3)]}
        for seed in range(bench.options.seeds):
            train, test = _split(table, seed)
            for target in ("majority", voted):
                chances = bench.predicted(train, test, target).filter(like="confidence@1")
                scores.append(average_precision_score(test.majority == "1", chances.iloc[:, 0]))
        plain, rated = 100 * np.reshape(scores, (-1, 2)).mean(axis=0)
        yield f"| {label} | {(table.majority == '1').sum():,} | {plain:.1f} | {rated:.1f} |"


def ratings(bench: Bench) -> Iterator[str]:
    """SST-5 as classes, as a rounded regression, and as ordered labels."""
    train, valid, test = (bench.table("sst5", split) for split in ("train", "valid", "test"))
    test = valid if bench.options.on_validation else test
    sides: dict[str, tuple[Any, dict[str, Any]]] = {
        "Classes": ("label", {}),
        "Regression, rounded": ("label", {"problem": "regression"}),
        "`ordered: true`": ({"column": "label", "ordered": True}, {}),
    }
    yield "| SST-5 as | Kappa | Mean distance | Accuracy |\n|---|---|---|---|"
    for name, (target, keys) in sides.items():
        answers = bench.predicted(train, test, target, data={"valid": valid}, **keys).prediction
        gold, stars = test.label.astype(int), answers.astype(float).round().clip(1, 5).astype(int)
        kappa = cohen_kappa_score(gold, stars, weights="quadratic")
        distance, accuracy = abs(gold - stars).mean(), (gold == stars).mean()
        yield f"| {name} | {100 * kappa:.1f} | {distance:.2f} | {100 * accuracy:.1f} |"


def levels(bench: Bench) -> Iterator[str]:
    """Two levels, beside the leaves alone. Banking77's parents are by a word of each intent."""
    topics = ["card", "transfer", "top_up", "cash", "exchange", "refund", "identity", "pin"]

    def paths(name: str, split: str) -> pd.DataFrame:
        table = bench.table(name, split)
        if name == "germeval2018":
            return table.assign(path=table.coarse + "/" + table.fine)
        parents = [next((t for t in topics if t in c.lower()), "other") for c in table.category]
        return table.assign(path=parents + ("/" + table.category))

    yield "| Set | Labels | Accuracy | Answered | Precision |\n|---|---|---|---|---|"
    tweets = [paths("germeval2018", split) for split in ("train", "test")]
    jobs = [
        ("GermEval, split at random", 0.85, *_split(pd.concat(tweets, ignore_index=True), 0)),
        ("GermEval, on its test file", 0.85, *tweets),
        ("Banking77", 0.97, paths("banking77", "train"), paths("banking77", "test")),
    ]
    for name, precision, train, test in jobs:
        for side, keys in (("Leaves alone", {}), ("`levels`", {"levels": "/"})):
            rows = []
            for seed in range(bench.options.seeds):
                target = {"column": "path", "min_precision": precision} | keys
                answers = bench.predicted(train, test, target, seed)
                given = answers.get(
                    "accepted_label", answers.prediction.where(answers.accepted, "")
                )
                pairs = zip(test.path, given, strict=True)
                right = [f"{gold}/".startswith(f"{start}/") for gold, start in pairs if start]
                accuracy = (answers.prediction == test.path).mean()
                rows.append([accuracy, len(right) / len(test), np.mean(right or [np.nan])])
            cells = " | ".join(f"{100 * mean:.1f}" for mean in np.nanmean(rows, axis=0))
            yield f"| {name}, at {precision:g} | {side} | {cells} |"


def main() -> None:
    jobs = {job.__name__: job for job in (recall, raters, ratings, levels)}
    parser = parser_for(__doc__)
    parser.add_argument("jobs", nargs="+", choices=jobs)
    parser.add_argument("--template", help="in place of the default model")
    parser.add_argument("--splits", type=int, default=20, help="of `recall`")
    parser.add_argument("--seeds", type=int, default=3, help="of `raters` and `levels`")
    parser.add_argument("--on-validation", action="store_true", help="for `ratings`")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, logging_for_a_program(logging.ERROR):
        for name in options.jobs:
            for line in jobs[name](Bench(scratch, options)):
                print(line, flush=True)
            print()


if __name__ == "__main__":
    main()
