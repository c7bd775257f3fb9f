"""Train and predict on 200,000 rows and on 2 million. It needs Linux, and an idle machine.

The rows are SST-2's sentences, each with three words replaced by made-up ones, so that the
vocabulary keeps growing as that of real text does.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import dataset, machine, measure, parser_for


def write_rows(source: Path, path: Path, count: int) -> None:
    lines = source.read_text(encoding="utf-8").splitlines()
    header, random = lines[0].split("\t"), np.random.default_rng(0)
    rows = [dict(zip(header, line.split("\t"), strict=True)) for line in lines[1:]]
    with path.open("w", encoding="utf-8") as file:
        file.write("text\tlabel\n")
        for pick in random.integers(len(rows), size=count):
            words = rows[pick]["text"].replace('"', "").split()
            for place, rank in zip(random.random(3), random.zipf(1.3, 3), strict=True):
                words[int(place * len(words))] = f"w{rank:x}"
            file.write(f"{' '.join(words)}\t{rows[pick]['label']}\n")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[200_000, 2_000_000])
    parser.add_argument("--template", help="in place of the default")
    options = parser.parse_args()

    print(f"{machine()}\n\n| Command | Rows | Microseconds a row | Over the first | Peak GB |")
    print("|---|---|---|---|---|")
    first = {}
    with tempfile.TemporaryDirectory() as scratch:
        source = dataset("sst2", scratch, options.source) / "train.tsv"
        rows, config = Path(scratch, "rows.tsv"), Path(scratch, "model.json")
        keys = {"problem": "classification", "inputs": ["text"], "target": "label"}
        keys |= {"template": options.template} if options.template else {}
        config.write_text(json.dumps(keys | {"data": {"train": rows.name, "predict": rows.name}}))
        commands = {
            "train": ["--force", "--set", "training.epochs=1", "training.log_every_steps=2000"],
            "predict": ["--out", Path(scratch, "predicted.tsv")],
        }
        for count in options.rows:
            write_rows(source, rows, count)
            for name, arguments in commands.items():
                seconds, peak = measure(name, "--conf", config, *arguments)
                ratio = seconds / count / first.setdefault(name, seconds / count)
                cost = f"{1e6 * seconds / count:.0f} | {ratio:.2f} | {peak:.2f}"
                print(f"| {name} | {count:,} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
