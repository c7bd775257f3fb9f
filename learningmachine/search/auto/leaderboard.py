"""What became of each candidate: as lines of the log, and as a file to resume from."""

import hashlib
import json
import math
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from learningmachine.config.config import Config, as_plain
from learningmachine.config.description import FORMAT_VERSION, reading, refuse_later_format
from learningmachine.data.tables.reader import files_of
from learningmachine.files import digest_of, to_json
from learningmachine.search.auto.portfolio import configured_members
from learningmachine.storage.run_folder import LEADERBOARD, RunFolder

DONE, FAILED, SKIPPED, RUNNING = "done", "failed", "skipped", "running"
_NAME_WIDTH = 30
_KEYS_OF_VERSION_4 = {
    "data": "group_by keep_seen empty_lists header_lines paths",
    "training": "forget_labels frequency_penalty out_of_fold prototypes",
    "targets": "min_recall threshold raters ordered levels from_columns crlf_as_one negatives",
    "architecture": "blocks precision",
}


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
        """Return the entry as a line for the log."""
        if self.status != DONE:
            return f"  {self.name:{_NAME_WIDTH}} {self.status}: {self.note}"
        figures = f"{self.seconds:7.1f} {self.megabytes:7.2f} {self.rows_per_second:9,.0f}"
        score = math.nan if self.score is None else self.score
        return f"  {self.name:{_NAME_WIDTH}} {score:10.4f} {figures}  {self.note}".rstrip()


def heading(metric: str) -> str:
    """Return the line of column names above the entries."""
    width = _NAME_WIDTH - max(0, len(metric) - 10)
    return f"  {'model':{width}} {metric:>10} seconds      MB    rows/s"


@dataclass
class Leaderboard:
    """The stored state of a search. `trained` has what it takes to reopen each candidate."""

    settled: str
    """A hash of all that the candidates follow from."""
    replacing: bool = False
    """Whether an earlier run is waiting for the search to end."""
    entries: dict[str, Entry] = field(default_factory=dict)
    trained: dict[str, dict[str, Any]] = field(default_factory=dict)
    has_old_split: bool = False
    """Whether the search began before format version 4, and so keeps that version's split."""

    @staticmethod
    def read(folder: RunFolder) -> "Leaderboard | None":
        """Return the leaderboard of an earlier search in a folder, if there is one."""
        if not (path := folder.path / LEADERBOARD).exists():
            return None
        with reading(path):
            stored = json.loads(path.read_bytes())
            refuse_later_format(path, stored["format_version"])
            entries = {name: Entry(**fields) for name, fields in stored["entries"].items()}
            is_old = stored.get("has_old_split", stored["format_version"] < 4)
            settled, replacing = stored["settled"], stored["replacing"]
            return Leaderboard(settled, replacing, entries, stored["trained"], is_old)

    def write(self, folder: RunFolder) -> None:
        """Store the leaderboard in a run's folder."""
        stored = {"format_version": FORMAT_VERSION} | asdict(self)
        folder.manifest.write_text(LEADERBOARD, to_json(stored) + "\n")


def fingerprint(task: Config, *, is_old: bool) -> str:
    """Return a hash of the rows, models and limits of a search. `is_old` gives version 3's hash."""
    assert task.auto
    data = replace(task.data, cache=None, predict=None, test=None, monitor=None)
    sources = filter(None, (data.train, data.valid, data.unlabelled, data.exclude))
    data_keys = as_plain(data)
    models: list[Any] = [
        config.as_json() | {"data": None} for config, _ in configured_members(task)
    ]
    if is_old:
        data_keys = _without_later_keys(data_keys, "data")
        for model in models:
            for part in ("training", "targets", "architecture"):
                model[part] = _without_later_keys(model[part], part)
    digests = [digest_of(files_of(source)) for source in sources]
    settled = [data_keys, digests, models, (task.auto.megabytes, task.auto.rows_per_second)]
    return hashlib.sha256(json.dumps(settled).encode()).hexdigest()


def _without_later_keys(value: Any, section: str) -> Any:
    """Return a section of a config as version 3 spelt it, which lacked some keys."""
    if isinstance(value, list):
        return [_without_later_keys(item, section) for item in value]
    if not isinstance(value, dict):
        return value
    later = _KEYS_OF_VERSION_4[section].split()
    later += ["labels"] if value.get("problem") == "spans" else []
    return {
        key: _without_later_keys(item, section)
        for key, item in value.items()
        if key not in later or (isinstance(item, dict) and section == "targets")  # a target's name
    }
