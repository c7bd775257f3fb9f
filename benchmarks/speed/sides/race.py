"""What each side is told and reports. It needs only the standard library."""

import csv
import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

BATCH_SIZE, RATE = 32, 0.001
ENCODER, ENCODER_RATE = "sentence-transformers/all-MiniLM-L6-v2", 0.0001

_SINGLE_ROWS, _SECONDS_OF_FILES = 30, 2

Row = dict[str, str]


@dataclass
class Race:
    """One run. `tables` is the folder of its rows, and `output` an empty one."""

    job: str
    tables: str
    output: str
    epochs: int
    seed: int
    launched: float
    options: dict[str, Any]
    found: dict[str, Any] = field(default_factory=lambda: {"epochs": [], "scores": []})
    _steps: list[float] = field(default_factory=list)

    @classmethod
    def from_command_line(cls) -> "Race":
        return cls(**json.loads(sys.argv[1]))

    def path(self, name: str) -> str:
        return str(Path(self.tables, f"{name}.tsv"))

    def rows(self, name: str) -> list[Row]:
        return read_rows(self.path(name))

    def stepped(self) -> None:
        self._steps.append(time.time())
        self.found.setdefault("first_step", self._steps[0] - self.launched)

    def validated(self, score: float) -> None:
        """End an epoch. It is timed by its steps, so no side's validation or saving counts."""
        steps, self._steps = self._steps, []
        self.found["epochs"].append((steps[-1] - steps[0]) / (len(steps) - 1) * len(steps))
        self.found["scores"].append((time.time() - self.launched, score))

    def time_predictions(
        self, of_file: Callable[[str, str], object], of_row: Callable[[Row], object]
    ) -> None:
        """Time a model that is loaded and has answered before."""
        rows, seconds, out = self.rows("new"), [], str(Path(self.output, "predicted.tsv"))
        for row in rows[:_SINGLE_ROWS]:
            began = time.perf_counter()
            of_row(row)
            seconds.append(time.perf_counter() - began)
        passes: list[float] = []
        while sum(passes) < _SECONDS_OF_FILES:
            began = time.perf_counter()
            of_file(self.path("new"), out)
            passes.append(time.perf_counter() - began)
        self.found["rows_a_second"] = len(rows) / statistics.median(passes)
        self.found["latency"] = statistics.median(seconds)
        assert len(read_rows(out)) == len(rows)

    def finish(self) -> None:
        """Linux's own count is read, since `getrusage` starts from that of the parent process."""
        status = Path("/proc/self/status").read_text()
        self.found["memory"] = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9
        Path(self.output, "found.json").write_text(json.dumps(self.found))


def read_rows(path: str | Path) -> list[Row]:
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def write_rows(path: str | Path, rows: Sequence[Row]) -> None:
    with open(path, "w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def tokens_of(job: str, text: str) -> list[str]:
    """For the sides that bring no tokenizer."""
    if job in ("lstm", "mrc"):
        return re.findall(r"\w+|[^\w\s]", text.lower())
    return list(text) if job == "seq2seq" else text.split()


def span_f1(gold: Iterable[str], predicted: Iterable[str]) -> float:
    """Of rows of BIO tags."""
    right, found = (
        {
            (row, tags.count(" ", 0, span.start()), span[1], span[0].count(" "))
            for row, tags in enumerate(side)
            for span in re.finditer(r"(?<!\S)[BI]-(\S+)(?: I-\1(?!\S))*", tags)
        }
        for side in (gold, predicted)
    )
    return 2 * len(right & found) / (len(right) + len(found))
