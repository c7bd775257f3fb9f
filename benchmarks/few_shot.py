"""Banking77 with a few labelled rows of each class, beside SetFit. It needs an idle machine.

The other rows of train are the unlabelled ones. Times are of the whole command, test included.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import dataset, machine, measure, parser_for

_SIDE = Path(__file__).parent / "peers" / "sides" / "with_setfit.py"


def drawn(folder: Path, shots: int, seed: int) -> tuple[Path, dict[str, object]]:
    """A folder with one draw's files, and their config."""
    rows = pd.read_csv(folder / "train.tsv", sep="\t").sample(frac=1, random_state=seed)
    few, own = rows.groupby("category").head(shots), folder / f"{shots}-{seed}"
    own.mkdir(exist_ok=True)
    few.to_csv(own / "few.csv", index=False)
    rows.drop(few.index)[["text"]].to_csv(own / "rest.csv", index=False)
    data = {"unlabelled": "rest.csv", "test": "../test.tsv"} | (
        {"train": "few.csv"} if shots else {}
    )
    target = {"column": "category", "labels": sorted(set(rows["category"]))}
    keys = {"problem": "classification", "inputs": ["text"], "template": "few_shot"}
    return own, keys | {"data": data, "target": target, "output": "run"}


def ours(folder: Path, shots: int, seed: int) -> list[float]:
    own, config = drawn(folder, shots, seed)
    (own / "model.json").write_text(json.dumps(config))
    seconds, memory = measure("train", "--conf", own / "model.json", "--force")
    metrics = json.loads((own / "run" / "metrics.json").read_text())
    scores = (metrics["test"]["accuracy"], metrics["valid"].get("accuracy", np.nan))
    return [*(100 * score for score in scores), metrics["test"]["ece"], seconds, memory]


def setfit(python: Path, folder: Path, shots: int) -> tuple[float, float]:
    own, started = drawn(folder, shots, 0)[0], time.perf_counter()
    command = [python, _SIDE, own / "few.csv", folder / "test.tsv", own]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return 100 * float(printed.split()[-1]), time.perf_counter() - started


def from_scratch(python: object, side: str, folder: Path, shots: int, seed: int) -> float:
    """The accuracy of a peer that has no use for unlabelled rows."""
    own, script = drawn(folder, shots, seed)[0], _SIDE.with_name(f"with_{side}.py")
    test = pd.read_csv(folder / "test.tsv", sep="\t")
    for name, rows in (("few", pd.read_csv(own / "few.csv")), ("test", test)):
        lines = (f"{' '.join(text.split())}\t{label}\n" for text, label in rows.to_numpy())
        (own / f"{name}.txt").write_text("text\tlabel\n" + "".join(lines), "utf-8")
    for arguments in ("train few.txt peer", "predict peer test.txt answers.txt"):
        subprocess.run([str(python), script, *arguments.split()], check=True, cwd=own)
    answers = pd.read_csv(own / "answers.txt", sep="\t", quoting=3)
    return 100 * (answers["prediction"] == test["category"]).mean()


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--shots", type=int, nargs="*", default=[0, 1, 5, 10])
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--setfit", type=Path, metavar="PYTHON", help="one that has setfit")
    parser.add_argument("--fasttext", type=Path, metavar="PYTHON", help="one that has fasttext")
    options = parser.parse_args()

    print(
        f"{machine()}\n\n| Rows a class | Accuracy | Each draw | Out of fold | ECE | Seconds | GB |"
    )
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = dataset("banking77", scratch, options.source)
        for shots in options.shots:
            runs = np.array([ours(folder, shots, n) for n in range(options.draws if shots else 1)])
            (test, folds, ece), each = runs[:, :3].mean(axis=0), runs[:, 0].round(1).tolist()
            cost = "{:.0f} | {:.1f}".format(*runs[:, 3:].max(axis=0))
            print(
                f"| {shots} | {test:.1f} | {each} | {folds:.1f} | {ece:.3f} | {cost} |", flush=True
            )
        for side, python in (("sklearn", sys.executable), ("fasttext", options.fasttext)):
            for shots in (1, 5, 10) if python else ():
                each = [from_scratch(python, side, folder, shots, n) for n in range(options.draws)]
                print(f"| {shots}, {side} | {np.mean(each):.1f} | {np.round(each, 1)} | | | | |")
        if options.setfit:
            score, seconds = setfit(options.setfit, folder, 10)
            print(f"| 10, SetFit | {score:.1f} | | | | {seconds:.0f} | |")


if __name__ == "__main__":
    main()
