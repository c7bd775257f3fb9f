"""`themes` beside BERTopic with the same encoder, and its time and memory on many texts."""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import normalized_mutual_info_score

from benchmarks.commands import ours, timed
from benchmarks.common import dataset, machine, measure, parser_for
from benchmarks.speed.sides.race import ENCODER

_BERTOPIC = """
import sys, bertopic, pandas
model, data, out, count = sys.argv[1:]
rows = pandas.read_csv(data, sep="\\t", keep_default_na=False)
topics = bertopic.BERTopic(embedding_model=model, nr_topics=int(count) + 1)  # one is for outliers
rows.assign(theme=topics.fit_transform(rows.text.tolist())[0]).to_csv(out, sep="\\t", index=False)
"""
_NO_TOPIC = "-1"


def _read(path: Path) -> pd.DataFrame:
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False)


def quality(scratch: Path, options: argparse.Namespace) -> Iterator[str]:
    """How well the themes of Banking77's test texts match their 77 intents."""
    table = _read(dataset("banking77", str(scratch), options.source) / "test.tsv")
    data, out, count = scratch / "texts.tsv", scratch / "out.tsv", table.category.nunique()
    table[["text"]].to_csv(data, sep="\t", index=False, quoting=1)
    flags = [data, "--out", out, "--count", count, "--force"]
    sides = {
        "Ours": lambda: ours("themes", *flags, cache=scratch / "cache"),
        "Ours, on n-grams": lambda: ours("themes", *flags, "--model", "ngrams", cache=scratch),
    }
    if options.bertopic:
        sides["BERTopic"] = lambda: timed(
            [options.bertopic, "-c", _BERTOPIC, ENCODER, data, out, count]
        )
    yield "| Side | Matched | NMI | Rows with no theme | Seconds |\n|---|---|---|---|---|"
    for side, run in sides.items():
        seconds, found = run().seconds, _read(out).theme
        counts = pd.crosstab(found, table.category).drop(_NO_TOPIC, errors="ignore").to_numpy()
        matched = counts[linear_sum_assignment(-counts)].sum() / len(table)
        shares = (
            matched,
            normalized_mutual_info_score(table.category, found),
            (found == _NO_TOPIC).mean(),
        )
        yield f"| {side} | {' | '.join(f'{100 * share:.1f}' for share in shares)} | {seconds:.0f} |"


def size(scratch: Path, options: argparse.Namespace) -> Iterator[str]:
    """Whole commands on Banking77's texts, each with a made-up word that makes it new."""
    texts = _read(dataset("banking77", str(scratch), options.source) / "train.tsv").text
    yield "| Texts | Seconds | Peak GB |\n|---|---|---|"
    for rows in options.rows:
        drawn = np.random.default_rng(rows).choice(texts, rows)
        table = pd.DataFrame({"text": [f"{text} {rows + n:x}" for n, text in enumerate(drawn)]})
        table.to_csv(data := scratch / "texts.tsv", sep="\t", index=False, quoting=1)
        seconds, gigabytes = measure("themes", data, "--out", scratch / "out.tsv", "--force")[:2]
        yield f"| {rows:,} | {seconds:.0f} | {gigabytes:.1f} |"


def main() -> None:
    jobs = {job.__name__: job for job in (quality, size)}
    parser = parser_for(__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("--bertopic", metavar="PYTHON", help="an interpreter that has BERTopic")
    parser.add_argument("--rows", type=int, nargs="+", default=[20_000, 100_000], help="of `size`")
    options = parser.parse_args()
    print(f"{machine()}\n")
    with tempfile.TemporaryDirectory() as scratch:
        for line in jobs[options.job](Path(scratch), options):
            print(line, flush=True)


if __name__ == "__main__":
    main()
