"""Train and predict on as many rows with texts ten times as long. It needs Linux.

A row is some sentences of a public set, drawn at random and joined.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import dataset, machine, measure, parser_for
from benchmarks.raw_text import as_raw

JOBS = {"classification": ("sst2", "text", "label"), "tagging": ("conll2003", "tokens", "tags")}
JOBS["spans"] = JOBS["tagging"]


def write_rows(source: Path, path: Path, problem: str, rows: int, sentences: int) -> int:
    """Return the number of words."""
    _, text, target = JOBS[problem]
    table = pd.read_csv(source, sep="\t", dtype=str, keep_default_na=False)
    picks = np.random.default_rng(0).integers(len(table), size=(rows, sentences))
    texts, labels = (table[column].to_numpy()[picks] for column in (text, target))
    labels = labels[:, :1] if problem == "classification" else labels
    joined = {"text": list(map(" ".join, texts)), "label": list(map(" ".join, labels))}
    if problem == "spans":
        pairs = zip(*joined.values(), strict=True)
        raw = [as_raw(words.split(), tags.split()) for words, tags in pairs]
        joined = {"text": [own["text"] for own in raw], "label": [own["spans"] for own in raw]}
    pd.DataFrame(joined).to_json(path, orient="records", lines=True)
    return sum(len(own.split()) for own in joined["text"])


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rows", type=int, default=500)
    parser.add_argument("--sentences", type=int, nargs="+", default=[5, 50], help="in a row")
    options = parser.parse_args()

    print(
        f"{machine()}\n\n| Problem | Command | Words a row | Seconds | Over the first | Peak GB |"
    )
    print("|---|---|---|---|---|---|")
    first = {}
    with tempfile.TemporaryDirectory() as scratch:
        rows, config = Path(scratch, "rows.jsonl"), Path(scratch, "model.json")
        commands = {
            "train": ["--force", "--set", "training.epochs=1"],
            "predict": ["--out", Path(scratch, "predicted.tsv")],
        }
        for problem, (name, _, _) in JOBS.items():
            source = dataset(name, scratch, options.source) / "train.tsv"
            keys = {"problem": problem, "inputs": ["text"], "target": "label"}
            data = {"train": rows.name, "predict": rows.name}
            config.write_text(json.dumps(keys | {"data": data}))
            for sentences in options.sentences:
                words = write_rows(source, rows, problem, options.rows, sentences) / options.rows
                for command, arguments in commands.items():
                    seconds, peak = measure(command, "--conf", config, *arguments)
                    ratio = seconds / first.setdefault((problem, command), seconds)
                    cost = f"{words:,.0f} | {seconds:.0f} | {ratio:.1f} | {peak:.2f}"
                    print(f"| {problem} | {command} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
