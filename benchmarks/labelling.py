"""`label` through its own routes: the score that its order of asking reaches, and its waits.

The answers are Banking77's own labels. Every 50 answers the model is waited for, which a person
who takes seconds for each would give it time for many times over.
"""

import json
import shlex
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.common import dataset, machine, parser_for

_COMMAND = [sys.executable, "-m", "learningmachine"]


class Client:
    """What the page does."""

    def __init__(self, address: str) -> None:
        self._address, _, self._token = address.partition("/?token=")

    def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        sent = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self._token}"}
        request = urllib.request.Request(f"{self._address}/{path}", sent, headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    def answer(self, row: dict[str, Any], label: str) -> dict[str, Any]:
        action = {"do": "answer", "key": row["key"], "answer": [label]}
        return self.call("act", action | {"id": uuid.uuid4().hex, "tab": ""})["row"]

    def wait(self) -> None:
        while self.call("progress")["is_learning"]:
            time.sleep(0.2)


@contextmanager
def labelling(rows: pd.DataFrame, path: Path) -> Iterator[tuple[Client, float]]:
    """The page's client, and when the command was started."""
    rows[["text"]].to_csv(path, index=False)
    flags = [
        "--target",
        "category",
        "--port",
        "0",
        "--labels",
        ",".join(sorted(set(rows["category"]))),
    ]
    started = time.perf_counter()
    with subprocess.Popen(
        [*_COMMAND, "label", path, *flags],
        stderr=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            yield (
                Client(next(own for own in process.stderr or [] if "http://" in own).split()[-1]),
                started,
            )
        finally:
            process.terminate()


def accuracy(arguments: list[str], folder: Path) -> float:
    """On Banking77's test rows. Every answer is learnt, those of the random share too."""
    changes = [f"data.test={folder / 'test.tsv'}", "data.exclude=null"]
    command = [*_COMMAND, *arguments, *changes, "--output", folder / "run", "--force"]
    printed = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return 100 * json.loads(printed)["test"]["accuracy"]


def quality(rows: pd.DataFrame, folder: Path, count: int) -> None:
    truth = dict(zip(rows["text"], rows["category"], strict=True))
    with labelling(rows, folder / "texts.csv") as (client, _):
        row = client.call("view")["row"]
        for number in range(count):
            if number % 50 == 0:
                client.wait()
            row = client.answer(row, truth[row["text"]])
        client.wait()
        shown, command = client.call("progress")["score"], client.call("finish", {})["command"]
    arguments = shlex.split(command)[1:]
    print(f"| Order | Test accuracy after {count:,} answers |\n|---|---|")
    print(f"| As `label` asks | {accuracy(arguments, folder):.1f} |", flush=True)
    rows.sample(count, random_state=0).to_csv(arguments[2], sep="\t", index=False)
    print(f"| At random | {accuracy(arguments, folder):.1f} |\n\nThe page said: {shown}")


def waits(rows: pd.DataFrame, folder: Path, count: int) -> None:
    many = rows.sample(count, replace=True, random_state=0)
    many["text"] += [f" ref {number}" for number in range(count)]
    truth, seconds, refitting = dict(zip(many["text"], many["category"], strict=True)), [], []
    with labelling(many, folder / "many.csv") as (client, started):
        row = client.call("view")["row"]
        first = time.perf_counter() - started
        for _ in range(300):
            refitting.append(client.call("progress")["is_learning"])
            began = time.perf_counter()
            row = client.answer(row, truth[row["text"]])
            seconds.append(time.perf_counter() - began)
            time.sleep(0.15)
    print(
        f"With {count:,} rows, the first text takes {first:.1f} s. Each next one takes"
        f" {1000 * np.median(seconds):.0f} ms, and at most {1000 * max(seconds):.0f} ms, with the"
        f" model at work during {np.mean(refitting):.0%} of them."
    )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("table", choices=["quality", "waits"])
    options = parser.parse_args()
    print(f"{machine()}\n")
    with tempfile.TemporaryDirectory() as scratch:
        folder = dataset("banking77", scratch, options.source)
        rows = pd.read_csv(folder / "train.tsv", sep="\t")
        quality(rows, folder, 1200) if options.table == "quality" else waits(rows, folder, 100_000)


if __name__ == "__main__":
    main()
