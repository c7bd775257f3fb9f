"""What became of each candidate: as lines of the log, and as a file to resume from."""

import json
import math
from dataclasses import asdict, dataclass, field
from typing import Any

from learningmachine.config.description import FORMAT_VERSION, reading, refuse_later_format
from learningmachine.files import to_json
from learningmachine.storage.run_folder import LEADERBOARD, RunFolder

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
        figures = f"{self.seconds:7.1f} {self.megabytes:7.2f} {self.rows_per_second:9,.0f}"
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
    replacing: bool = False
    """Whether an earlier run is waiting for the search to end."""
    entries: dict[str, Entry] = field(default_factory=dict)
    trained: dict[str, dict[str, Any]] = field(default_factory=dict)

    @staticmethod
    def read(folder: RunFolder) -> "Leaderboard | None":
        """That of an earlier search, if there is one."""
        if not (path := folder.path / LEADERBOARD).exists():
            return None
        with reading(path):
            stored = json.loads(path.read_bytes())
            refuse_later_format(path, stored["format_version"])
            entries = {name: Entry(**own) for name, own in stored["entries"].items()}
            return Leaderboard(stored["settled"], stored["replacing"], entries, stored["trained"])

    def write(self, folder: RunFolder) -> None:
        """Store it."""
        stored = {"format_version": FORMAT_VERSION} | asdict(self)
        folder.manifest.write_text(LEADERBOARD, to_json(stored) + "\n")
