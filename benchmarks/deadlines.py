"""Whether `train --auto` ends in time: on large and small data, alone and beside a busy process."""

import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.common import dataset, machine, parser_for

_LARGE, _COPIES = "sst2_large", 40
RUNS = [
    *(("nusax_javanese", 20, True), ("banking77", 20, False), ("banking77", 20, True)),
    *((_LARGE, 20, False), (_LARGE, 45, True), ("conll2003", 20, False), ("conll2003", 40, True)),
    *(("stsb", 20, True), ("goemotions", 30, True), ("genia", 30, True), ("xquad_en", 30, True)),
    *(("scan", 45, True), ("sst2", 200, True)),
]
"""A set, its seconds, and whether a process is kept busy beside it."""


def config_of(name: str, scratch: str, source: Path | None) -> Path:
    """That of a public set, or of many copies of SST-2, whose score then means nothing."""
    folder = dataset(own := name.removesuffix("_large"), scratch, source)
    if name != _LARGE:
        return folder / f"{own}.yaml"
    header, rows = (folder / "train.tsv").read_text(encoding="utf-8").split("\n", 1)
    (folder / "large.tsv").write_text(f"{header}\n{rows * _COPIES}", encoding="utf-8")
    config = folder / "large.yaml"
    config.write_text((folder / "sst2.yaml").read_text().replace("train.tsv", "large.tsv"))
    return config


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--runs", type=int, nargs="+", default=range(len(RUNS)), help="by number")
    options = parser.parse_args()
    print(f"{machine()}\n\n| Set | Busy | Budget, s | Share used | Status |\n{'|---' * 5}|")
    with tempfile.TemporaryDirectory() as scratch:
        for name, seconds, busy in map(RUNS.__getitem__, options.runs):
            command = [sys.executable, "-m", "learningmachine", "train", "--force"]
            command += ["--conf", str(config_of(name, scratch, options.source))]
            with ExitStack() as stack:
                if busy:
                    rival = subprocess.Popen([sys.executable, "-c", "while True: pass"])
                    stack.callback(stack.enter_context(rival).kill)
                began = time.monotonic()
                status = subprocess.call([*command, f"--auto={seconds}"], stdout=subprocess.DEVNULL)
                share = (time.monotonic() - began) / seconds
            print(f"| {name} | {'yes' * busy} | {seconds} | {share:.0%} | {status} |", flush=True)


if __name__ == "__main__":
    main()
