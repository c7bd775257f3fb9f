"""Scoring a million rows in several processes and on Spark, and how often drift is warned of."""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import learningmachine
from benchmarks.common import dataset, machine, measure, parser_for
from learningmachine import LearningMachine
from learningmachine.console import log_held_back

_ROWS_A_PART, _FILES, _ROWS_A_FILE = 50_000, 100, 1000
_OFF_TOPIC = {"banking77": "sst2", "snips": "banking77", "sst2": "banking77"}


def _table(name: str, scratch: Path, options: argparse.Namespace) -> pd.DataFrame:
    """Return a set's training rows, shuffled, as `text` and `label`."""
    path = dataset(name, str(scratch), options.source) / "train.tsv"
    table = pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)
    label = next(column for column in ("category", "intent", "label") if column in table)
    text = next(column for column in ("text", "tokens", "sentence") if column in table)
    table = pd.DataFrame({"text": table[text], "label": table[label]})
    return table.drop_duplicates("text").sample(frac=1, random_state=0)


def _train(rows: pd.DataFrame, output: Path, template: str | None) -> LearningMachine:
    keys = {"problem": "classification", "inputs": ["text"], "target": "label", "output": output}
    model = LearningMachine(keys | {"data": {"train": rows}, "template": template})
    with log_held_back():
        model.train(force=True)
    return model


def rows(scratch: Path, options: argparse.Namespace) -> Iterator[str]:
    """Whole commands on Banking77's texts, each with a number that makes it new."""
    table = _table("banking77", scratch, options)
    model = _train(table, scratch / "run", options.template)
    yield "| Rows | Route | Seconds | Rows a second | Peak GB |\n|---|---|---|---|---|"
    for count in options.rows:
        (data := scratch / str(count)).mkdir()
        texts = np.random.default_rng(0).choice(table.text, count)
        for start in range(0, count, _ROWS_A_PART):
            part = [f"{text} {start + n}" for n, text in enumerate(texts[start:][:_ROWS_A_PART])]
            pd.DataFrame({"text": part}).to_parquet(data / f"part-{start}.parquet")
        flags = ["--model", scratch / "run", "--data", data, "--out", scratch / "out.parquet"]
        for workers in (1, 2):
            seconds, peak = measure("predict", *flags, "--workers", workers)
            figures = f"{seconds:.1f} | {count / seconds:,.0f} | {peak:.2f}"
            yield f"| {count:,} | `--workers {workers}` | {figures} |"
    if options.spark:
        from pyspark.sql import SparkSession

        os.environ["PYSPARK_PYTHON"] = sys.executable
        builder = SparkSession.builder.master("local[2]").config("spark.driver.host", "127.0.0.1")
        tickets, began = builder.getOrCreate().read.parquet(str(data)), time.perf_counter()
        learningmachine.spark.predict(model, tickets).write.parquet(str(scratch / "scored"))
        seconds = time.perf_counter() - began
        yield f"| {count:,} | Spark, two workers | {seconds:.1f} | {count / seconds:,.0f} | |"


def drift(scratch: Path, options: argparse.Namespace) -> Iterator[str]:
    """The percentage of files that get a warning. Five models each learn half of a set's rows."""
    yield "| Set | Unshifted | A tenth off-topic | A label gains 20 points |\n|---|---|---|---|"
    for name, other in _OFF_TOPIC.items():
        table, foreign = _table(name, scratch, options), _table(other, scratch, options)
        warned: list[list[bool]] = []
        for seed in range(_FILES):
            if seed % (_FILES // 5) == 0:
                table = table.sample(frac=1, random_state=seed)
                model = _train(table[::2], scratch / "run", options.template)
            usual = table[1::2].sample(_ROWS_A_FILE, random_state=seed)
            off_topic = foreign.sample(_ROWS_A_FILE // 10, random_state=seed)
            of_label = table[1::2][table.label[1::2] == usual.label.iloc[0]]
            share = len(of_label) / len(table[1::2])
            jump = of_label.sample(
                round(0.2 * _ROWS_A_FILE / (1 - share)), replace=True, random_state=seed
            )
            warned.append([])
            for added in (usual[:0], off_topic, jump):
                with log_held_back() as lines:
                    model.predict(pd.concat([usual[len(added) :], added])[["text"]])
                warned[-1].append(bool(lines))
        yield f"| {name} | {' | '.join(f'{100 * share:.0f}' for share in np.mean(warned, 0))} |"


def main() -> None:
    """Print a table."""
    parser = parser_for(__doc__)
    parser.add_argument("table", choices=["rows", "drift"])
    parser.add_argument("--template", help="default: the default model")
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 1_000_000])
    parser.add_argument("--spark", action="store_true", help="also score the most rows on Spark")
    options = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for line in {"rows": rows, "drift": drift}[options.table](Path(scratch), options):
            print(line, flush=True)


if __name__ == "__main__":
    main()
