"""A fine-tuned teacher, its student, and the same student trained alone, on SST-2.

All three get the labels of a part of the training rows. The student also gets the other rows,
without their labels.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import dataset, machine, parser_for

ROOT = Path(__file__).parent.parent


def run(folder: Path, command: str) -> None:
    arguments = [sys.executable, "-m", "learningmachine", *command.split(), "--conf", "sst2.yaml"]
    subprocess.run(arguments, cwd=folder, check=True, env=os.environ | {"PYTHONPATH": str(ROOT)})


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--one-in", type=int, default=3, help="one in so many rows keeps its label")
    options = parser.parse_args()

    print(machine(), flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = dataset("sst2", scratch, options.source)
        header, *rows = (folder / "train.tsv").read_bytes().splitlines(keepends=True)
        (folder / "train.tsv").write_bytes(b"".join([header, *rows[:: options.one_in]]))
        del rows[:: options.one_in]
        (folder / "more.tsv").write_bytes(b"".join([header, *rows]))  # its labels are not read
        run(folder, "train --output teacher --set template=pretrained_small")
        print("The student alone:", flush=True)
        run(folder, "train --output alone")
        run(folder, "distill --teacher teacher --unlabelled more.tsv")


if __name__ == "__main__":
    main()
