"""Each command on some rows and on ten times as many, and its refusal of too many.

The rows are SST-2's sentences, each with three words replaced by made-up ones, so that the
vocabulary keeps growing as that of real text does. It needs Linux, and an idle machine.
"""

import contextlib
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import dataset, machine, measure, parser_for
from learningmachine import limits
from learningmachine.files import remove

_MEMORY_CAP = 1_000_000_000
_CONFIGS = {
    "model.json": {"problem": "classification", "inputs": ["text"], "target": "label"}
    | {"data": {"train": "rows.tsv"}},
    "search.json": {"problem": "retrieval", "inputs": ["question"], "target": "text"}
    | {"data": {"candidates": "rows.tsv"}},
}
_TRAIN, _LINEAR = "train --conf model.json --force", "--set template=linear"
_USING = "--model runs/model --data rows.tsv"
_AUDIT = f"audit --conf model.json --out audit.tsv --force {_LINEAR}"
_COMPARE = "compare runs/model runs/model --data rows.tsv --set data.keep_seen=true"
JOBS = {
    "default": (100_000, [_TRAIN, f"predict {_USING} --out out.tsv"]),
    "network": (
        10_000,
        [
            f"{_TRAIN} --set training.epochs=1",
            f"predict {_USING} --out out.tsv",
            f"embed {_USING} --out out.npy",
            "compress --model runs/model --out small --megabytes 2 --tolerance 1 --force",
        ],
    ),
    "linear": (100_000, [f"{_TRAIN} {_LINEAR}", f"predict {_USING} --out out.tsv"]),
    "grouped": (200_000, [f"{_TRAIN} {_LINEAR}"]),
    "judging": (10_000, [f"{_TRAIN} {_LINEAR}", _AUDIT, _COMPARE]),
}
"""The usual number of rows, and the commands in their order."""
_REFUSING = [_AUDIT, _COMPARE, "label rows.tsv --target label --port 0", "train --conf search.json"]


def write_rows(source: Path, path: Path, count: int, *, grouped: bool = False) -> None:
    """Write the rows. If `grouped`, every 20 share a `doc_id`, which training must find."""
    lines = source.read_text(encoding="utf-8").splitlines()
    header, random = lines[0].split("\t"), np.random.default_rng(0)
    rows = [dict(zip(header, line.split("\t"), strict=True)) for line in lines[1:]]
    with path.open("w", encoding="utf-8") as file:
        file.write("text\tlabel\tdoc_id\n" if grouped else "text\tlabel\n")
        for number, pick in enumerate(random.integers(len(rows), size=count)):
            words = rows[pick]["text"].replace('"', "").split()
            for place, rank in zip(random.random(3), random.zipf(1.3, 3), strict=True):
                words[int(place * len(words))] = f"w{rank:x}"
            if grouped:  # or chance copies would link all documents into one group
                words.append(f"d{number // 20}")
            document = f"\t{number // 20}" if grouped else ""
            file.write(f"{' '.join(words)}\t{rows[pick]['label']}{document}\n")


def growth(source: Path, job: str, usual: int) -> None:
    commands, costs = JOBS[job][1], []
    for count in (usual, 10 * usual):
        write_rows(source, Path("rows.tsv"), count, grouped=job == "grouped")
        remove(Path("runs"))  # or it might find these rows encoded already
        costs.append([measure(*command.split()) for command in commands])
    for command, (few, many) in zip(commands, zip(*costs, strict=True), strict=True):
        figures = f"{few[0]:.1f} | {many[0] / few[0]:.1f} | {few[1]:.2f} | {many[1]:.2f}"
        print(f"| {job} | {command.split()[0]} | {usual:,} | {figures} |", flush=True)


def refusals(source: Path) -> None:
    """With twice the rows that are allowed, and a cap on the address space."""

    def cap() -> None:
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_CAP, _MEMORY_CAP))

    write_rows(source, Path("rows.tsv"), 1000)
    measure(*f"{_TRAIN} {_LINEAR}".split())
    lines = Path("rows.tsv").read_text(encoding="utf-8").splitlines()[1:]
    with Path("rows.tsv").open("a", encoding="utf-8") as file:
        file.writelines(f"{n} {lines[n % 1000]}\n" for n in range(2 * limits.ROWS_IN_MEMORY))
    for command in _REFUSING:
        started, words = time.perf_counter(), [sys.executable, "-m", "learningmachine"]
        ended = subprocess.run(
            [*words, *command.split()], capture_output=True, text=True, preexec_fn=cap
        )
        seconds = time.perf_counter() - started
        print(
            f"Status {ended.returncode} after {seconds:.1f} s: {ended.stderr.strip()}", flush=True
        )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--jobs", nargs="*", choices=JOBS, default=list(JOBS))
    parser.add_argument("--rows", type=int, help="in place of each job's usual number")
    options = parser.parse_args()

    print(f"{machine()}\n\n| Job | Command | Rows | Seconds | Ten times the rows | GB | Then |")
    print(f"{'|---' * 7}|")
    with tempfile.TemporaryDirectory() as scratch:
        source = dataset("sst2", scratch, options.source) / "train.tsv"
        with contextlib.chdir(scratch):
            for name, keys in _CONFIGS.items():
                Path(name).write_text(json.dumps(keys))
            for job in options.jobs:
                growth(source, job, options.rows or JOBS[job][0])
            refusals(source)


if __name__ == "__main__":
    main()
