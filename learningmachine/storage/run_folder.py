"""The folder that a training run writes."""

import json
import logging
import logging.handlers
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from learningmachine.config.description import (
    FORMAT_VERSION,
    read_description,
    reading,
    refuse_later_format,
)
from learningmachine.console import logging_to
from learningmachine.errors import UserError
from learningmachine.files import remove_drafts, remove_if_empty, to_json, write_text
from learningmachine.storage import cache, model_folder
from learningmachine.storage.checkpoints import Checkpoint, Checkpoints

LOG = Path("train.log")


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """On a full disk, the next write of a model says so once."""


def log_file(path: Path | None, *, append: bool = False) -> logging.Handler:
    """A handler that writes to a file, or with no path to nowhere."""
    if path is None:
        return logging.NullHandler()
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _LogFile(path, "a" if append else "w", "utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return handler


class RunFolder:
    """Knows which files are a run's own, so that it never removes another."""

    def __init__(self, path: Path, log: Path | None = LOG) -> None:
        self.path, self.model, self.cache = path, path / "model", path / "cache"
        self.checkpoints, self.events = Checkpoints(path / "checkpoints"), path / "tensorboard"
        self._metrics, self._history = path / "metrics.json", path / "history.jsonl"
        self.report, self._evidence = path / "report.html", path / "report.json"
        self._log = log and path / log
        # Lines wait here until the run starts, since a run that is refused leaves nothing.
        self._log_lines = logging.handlers.MemoryHandler(capacity=1)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out, and copy the product's log to `train.log`."""
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        lock = self.path / ".lock"
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(lock, blocking=False))
            except Timeout:
                raise UserError(
                    f"{self.path}: another run is writing to this folder. Wait for it to end, or"
                    " choose another folder with --output."
                ) from None
            stack.enter_context(logging_to(self._log_lines))
            try:
                yield
            finally:
                if self._log_lines.target:
                    with suppress(OSError):
                        self._log_lines.target.close()
                elif created:
                    cache.clear(self.cache)
                    lock.unlink(missing_ok=True)
                    for folder in created:
                        remove_if_empty(folder)

    def refuse_if_used(self, mend: str) -> None:
        """Stop if the folder holds an earlier run's results."""
        files = [*(self.model / name for name in model_folder.FILES), self._metrics, self._history]
        if self.checkpoints.all() or any(file.exists() for file in files):
            raise UserError(f"{self.path}: this folder already holds a run. {mend}")

    def start(self, resumed: Checkpoint | None, cache_entries: list[Path]) -> None:
        """Put the folder back to how it was at a checkpoint, or else to nothing. Begin the log."""
        for folder in (self.path, self.model, self.checkpoints.path):
            remove_drafts(folder)
        cache.clear(self.cache, keeping=cache_entries)
        for result in (self._metrics, self._evidence, self.report):
            result.unlink(missing_ok=True)
        self.checkpoints.remove_after(resumed.notes()["step"] if resumed else -1)
        if resumed and resumed.best_model.exists():
            model_folder.copy_model(resumed.best_model, self.model)
        if not resumed:
            model_folder.remove_model(self.model)
            self._history.unlink(missing_ok=True)
            for events in self.events.glob("events.out.tfevents.*"):
                events.unlink()
        self._log_lines.setTarget(log_file(self._log, append=bool(resumed)))
        self._log_lines.flush()

    def write_history(self, lines: list[dict[str, Any]]) -> None:
        """Store a line for each validation."""
        write_text(self._history, "".join(to_json(line) + "\n" for line in lines))

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        """Store the final scores."""
        write_text(self._metrics, to_json(metrics, indent=2) + "\n")

    def write_evidence(self, evidence: dict[str, Any]) -> None:
        """Store what the report shows of the rows, so that it can be drawn again without them."""
        write_text(self._evidence, to_json({"format_version": FORMAT_VERSION} | evidence) + "\n")

    def results(self) -> dict[str, Any]:
        """The `history` and `config`, and the `metrics` and `evidence` if the run has them."""
        if not self._history.is_file():
            raise UserError(f"{self.path}: there is no run here. Name a run, or one of its folds.")
        with reading(self._history):
            results: dict[str, Any] = {
                "history": list(map(json.loads, self._history.read_bytes().splitlines()))
            }
        for name, path in (("metrics", self._metrics), ("evidence", self._evidence)):
            with reading(path):
                stored = json.loads(path.read_bytes()) if path.exists() else {}
                refuse_later_format(path, stored.get("format_version", 1))
            results[name] = stored
        return results | {"config": read_description(self.model)["config"]}
