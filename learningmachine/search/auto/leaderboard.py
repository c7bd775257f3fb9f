"""What became of each candidate: as lines of the log, and as a file to resume from."""

import json
import logging
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from learningmachine.config.description import FORMAT_VERSION, reading, refuse_later_format
from learningmachine.files import to_json, write_text

log = logging.getLogger(__name__)

DONE, FAILED, SKIPPED, RUNNING = "done", "failed", "skipped", "running"
_NAME = 30


@dataclass
class Entry:
    """A line of the leaderboard. `score` is the first metric, on the validation rows."""

    name: str
    status: str
    note: str = ""
    score: float | None = None
    seconds: float | None = None
    megabytes: float | None = None
    rows_per_second: float | None = None
    weight: float = 0
    """Its share in the model that was kept."""

    def line(self) -> str:
        """For the log."""
        if self.status != DONE:
            return f"  {self.name:{_NAME}} {self.status}: {self.note}"
        figures = f"{self.seconds:7.1f} {self.megabytes:7.1f} {self.rows_per_second:9,.0f}"
        score = math.nan if self.score is None else self.score
        return f"  {self.name:{_NAME}} {score:10.4f} {figures}  {self.note}".rstrip()


def heading(metric: str) -> str:
    """The line above the entries."""
    return f"  {'model':{_NAME - max(0, len(metric) - 10)}} {metric:>10} seconds      MB    rows/s"


@dataclass
class Leaderboard:
    """`trained` has what it takes to open each candidate that is done, by its name."""

    settled: str
    """A hash of all that the candidates follow from."""
    entries: dict[str, Entry] = field(default_factory=dict)
    trained: dict[str, dict[str, Any]] = field(default_factory=dict)

    @staticmethod
    def read(path: Path) -> "Leaderboard":
        """That of an earlier command."""
        with reading(path):
            stored = json.loads(path.read_bytes())
            refuse_later_format(path, stored["format_version"])
            entries = {name: Entry(**own) for name, own in stored["entries"].items()}
            return Leaderboard(stored["settled"], entries, stored["trained"])

    def write(self, path: Path) -> None:
        """Store it."""
        write_text(path, to_json({"format_version": FORMAT_VERSION} | asdict(self)) + "\n")
