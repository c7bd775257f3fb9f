"""The folder that a training run writes."""

import logging
import logging.handlers
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from learningmachine.console import logging_to
from learningmachine.errors import UserError
from learningmachine.files import to_json, write_text
from learningmachine.storage import model_folder


class RunFolder:
    """Knows which files are a run's own, so that it never removes another."""

    def __init__(self, path: Path) -> None:
        self.path, self.model = path, path / "model"
        self._metrics, self._history = path / "metrics.json", path / "history.jsonl"
        self._log = path / "train.log"
        self._records: list[str] = []
        # Lines wait here until the folder is ours, since a run that is refused writes nothing.
        self._log_lines = logging.handlers.MemoryHandler(capacity=1)

    def refuse_if_used(self) -> None:
        """Stop if the folder holds an earlier run's results."""
        if any(file.exists() for file in self._results()):
            raise UserError(
                f"{self.path}: this folder already holds a run. Pass --force to replace it,"
                " or choose another folder with --output."
            )

    @contextmanager
    def keeping_log(self) -> Iterator[None]:
        """Copy the product's log to `train.log`."""
        try:
            with logging_to(self._log_lines):
                yield
        finally:
            if self._log_lines.target:
                self._log_lines.target.close()

    def start(self) -> None:
        """Remove an earlier run's files, and begin the log."""
        self.path.mkdir(parents=True, exist_ok=True)
        for file in self._results():
            file.unlink(missing_ok=True)
        log_file = logging.FileHandler(self._log, "w", encoding="utf-8", errors="backslashreplace")
        log_file.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        self._log_lines.setTarget(log_file)
        self._log_lines.flush()

    def add_to_history(self, record: dict[str, Any]) -> None:
        """Note one validation."""
        self._records.append(to_json(record) + "\n")
        write_text(self._history, "".join(self._records))

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        """Store the final scores."""
        write_text(self._metrics, to_json(metrics, indent=2) + "\n")

    def _results(self) -> list[Path]:
        return [*(self.model / name for name in model_folder.FILES), self._metrics, self._history]
