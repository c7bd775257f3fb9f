"""Whether a model's mean confidence matches the share of its answers that are right.

`few_shot` has no labelled row. The sets marked "chose" had a say in the constants of
`fitters/linear/label_solver.py` and `problems/multi_label.py`, and the others had none.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from benchmarks.common import dataset, machine, parser_for
from learningmachine import LearningMachine
from learningmachine.console import log_held_back

_TEST_ROWS = 300
_ENTITY_TYPES = {"PER": "person", "LOC": "location", "ORG": "organization"}


class Task(NamedTuple):
    """Shuffled rows with a `text` and a list of `labels`."""

    name: str
    chose: bool
    multi_label: bool
    rows: pd.DataFrame


def tasks(scratch: str, source: Path | None) -> Iterator[Task]:
    def read(name: str, text: str, label: str) -> pd.DataFrame:
        rows = pd.read_csv(dataset(name, scratch, source) / "train.tsv", sep="\t", na_filter=False)
        rows = rows[rows["similar"] == 1] if "similar" in rows else rows
        rows = pd.DataFrame({"text": rows[text], "labels": [[cell] for cell in rows[label]]})
        return rows.drop_duplicates("text").sample(frac=1, random_state=0)

    banking, snips = read("banking77", "text", "category"), read("snips", "tokens", "intent")
    emotions = read("goemotions", "text", "emotions")
    emotions["labels"] = emotions["labels"].str[0].str.split(",")
    some_intents = banking[banking["labels"].str[0].isin(banking["labels"].str[0].unique()[:6])]
    news = read("conll2003", "tokens", "tags")
    news["labels"] = [
        [name for tag, name in _ENTITY_TYPES.items() if f"-{tag}" in tags]
        for (tags,) in news["labels"]
    ]
    news = news[news["labels"].str.len() > 0]
    yield Task("Banking77", True, False, banking)
    yield Task("Banking77, six intents", True, False, some_intents)
    yield Task("SST-2", True, False, read("sst2", "text", "label"))
    yield Task("GoEmotions, one label", True, False, emotions[emotions["labels"].str.len() == 1])
    yield Task("Snips", False, False, snips)
    yield Task("COVID FAQ", False, False, read("covid_faq", "question", "faq"))
    yield Task("NusaX Javanese", False, False, read("nusax_javanese", "text", "label"))
    yield Task("CoNLL, one entity type", False, False, news[news["labels"].str.len() == 1])
    yield Task("GoEmotions", True, True, emotions)
    yield Task("Banking77, six intents, joined", True, True, joined(some_intents))
    yield Task("Snips, joined", False, True, joined(snips))
    yield Task("CoNLL, entity types", False, True, news)


def joined(rows: pd.DataFrame) -> pd.DataFrame:
    """Return rows of which every second one joins two texts, and has the labels of both."""
    parts = [
        part for n in range(0, len(rows) - 2, 3) for part in (rows[n : n + 2], rows[n + 2 : n + 3])
    ]
    return pd.DataFrame(
        {"text": " ".join(part["text"]), "labels": sorted(set(part["labels"].sum()))}
        for part in parts
    )


def trained(task: Task, data: dict[str, Any], output: Path, **keys: Any) -> LearningMachine:
    labels = sorted(set(task.rows["labels"].explode()))
    target = {"column": "labels", "labels": labels, "multi_label": task.multi_label}
    keys |= {"problem": "classification", "inputs": ["text"], "target": target}
    keys |= {"training": {"report": False}}
    data = {name: rows for name, rows in data.items() if len(rows)}
    model = LearningMachine(keys | {"data": data, "output": str(output)})
    with log_held_back():
        model.train(force=True)
    return model


def figures(model: LearningMachine, task: Task, test: pd.DataFrame) -> str:
    """Return the share of right answers, the mean confidence and the calibration error."""
    with log_held_back():
        answers = model.predict(test[["text"]])
    pairs = zip(answers["prediction"], test["labels"], strict=True)
    right = np.array(
        [
            sorted(found.split(",") if task.multi_label else [found]) == sorted(gold)
            for found, gold in pairs
        ]
    )
    confidences = answers["confidence"].to_numpy()
    error = abs(np.bincount((confidences * 10).astype(int), confidences - right)).sum() / len(right)
    return f"{right.mean():.2f} | {confidences.mean():.2f} | {error:.2f}"


def few_shot_data(task: Task) -> Iterator[tuple[str, dict[str, Any], pd.DataFrame]]:
    """Yield each way to train: its name, its data, and the rows to test on."""
    count = min(_TEST_ROWS, len(task.rows) // 2)
    test, rest = task.rows[:count], task.rows[count:]
    yield "none", {}, test
    yield "unlabelled", {"unlabelled": rest[["text"]][:_TEST_ROWS]}, test


def few_shot(scratch: str, source: Path | None) -> None:
    print("| Set | Chose | Rows | Right | Confidence | ECE |\n|---|---|---|---|---|---|")
    for task in tasks(scratch, source):
        for name, data, test in few_shot_data(task):
            model = trained(task, data, Path(scratch, "run"), template="few_shot")
            cells = [task.name, "yes" if task.chose else "no", name, figures(model, task, test)]
            print(f"| {' | '.join(cells)} |", flush=True)


def multi_label(scratch: str, source: Path | None) -> None:
    print("| Set | Rows | Model | Right | Confidence | ECE |\n|---|---|---|---|---|---|")
    linear: dict[str, Any] = {"template": "linear"}
    runs = [(200, "linear", linear), (2000, "linear", linear), (1000, "default", {})]
    for task in (task for task in tasks(scratch, source) if task.multi_label):
        test, rest = task.rows[: len(task.rows) // 3][:1000], task.rows[len(task.rows) // 3 :]
        for count, name, keys in runs:
            model = trained(task, {"train": rest[:count]}, Path(scratch, "run"), **keys)
            cells = [task.name, str(len(rest[:count])), name, figures(model, task, test)]
            print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("table", choices=["few_shot", "multi_label"])
    options = parser.parse_args()
    print(f"{machine()}\n")
    with tempfile.TemporaryDirectory() as scratch:
        {"few_shot": few_shot, "multi_label": multi_label}[options.table](scratch, options.source)


if __name__ == "__main__":
    main()
