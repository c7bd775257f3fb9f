"""The folder that a training run writes."""

import json
import logging
import logging.handlers
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from learningmachine.config.config import Config
from learningmachine.config.description import (
    FORMAT_VERSION,
    read_description,
    reading,
    refuse_later_format,
)
from learningmachine.console import logging_to
from learningmachine.data.arrays import Arrays
from learningmachine.dataset.split import SPLIT, Split
from learningmachine.errors import UserError
from learningmachine.files import (
    atomic_folder,
    end_swap,
    link,
    remove,
    remove_drafts,
    remove_if_empty,
    to_json,
    write_text,
)
from learningmachine.model.model import Model
from learningmachine.permissions import restrict
from learningmachine.runs.checkpoints import PARTS, Checkpoint, Checkpoints
from learningmachine.storage import cache, model_folder
from learningmachine.storage.manifest import Manifest, not_ours
from learningmachine.storage.outputs import check_folder

log = logging.getLogger(__name__)

LOG, REPORT, BEST = Path("train.log"), "report.html", "best.yaml"
_METRICS, _HISTORY, _EVIDENCE, _LOCK = "metrics.json", "history.jsonl", "report.json", ".lock"
LEADERBOARD, FOLDS = "candidates/leaderboard.json", "folds.json"
_RESULTS = (_METRICS, SPLIT, _EVIDENCE, REPORT, LEADERBOARD)


class _LogFile(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:  # noqa: N802
        """On a full disk, the next write of a model says so once."""


def fold_folder(path: Path, number: int) -> Path:
    """Where a cross-validation has one of its runs, counted from 1."""
    return path / f"fold-{number}"


def log_file(path: Path | None, *, append: bool = False) -> logging.Handler:
    """A handler that writes to a file, or with no path to nowhere."""
    if path is None:
        return logging.NullHandler()
    path.parent.mkdir(parents=True, exist_ok=True)
    handler = _LogFile(path, "a" if append else "w", "utf-8", errors="backslashreplace")
    restrict(path)
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    return handler


@contextmanager
def locked(folder: Path, refusal: str) -> Iterator[None]:
    """Hold a folder's lock, or refuse at once."""
    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(folder / _LOCK, timeout=0))
        except Timeout:
            raise UserError(refusal) from None
        yield


class RunFolder:
    """Knows which files are a run's own, so that it never removes another.

    A run that replaces a model keeps its own model, checkpoints and history in `replacement`
    until its training has ended.
    """

    def __init__(self, path: Path, log: Path | None = LOG) -> None:
        self.path, self.cache, self.events = path, path / "cache", path / "tensorboard"
        self.replacement, self.manifest = path / "replacement.partial", Manifest(path)
        self.candidates = (path / LEADERBOARD).parent
        self.finishes_late = False
        """Whether the model is made over after its training, which `trained` then waits for."""
        self.report, self._log = path / REPORT, log
        self._work_in(path)
        # Lines wait here until the run starts, since a run that is refused leaves nothing.
        self._log_lines = logging.handlers.MemoryHandler(capacity=1)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out, and copy the product's log to `train.log`."""
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        refusal = (
            f"{self.path}: another run is writing to this folder. Wait for it to end, or"
            " choose another folder with --output."
        )
        with ExitStack() as unlocked, locked(self.path, refusal), logging_to(self._log_lines):
            end_swap(self.model)
            try:
                yield
            finally:
                remove_if_empty(self.replacement)
                if self._log_lines.target:
                    with suppress(OSError):
                        self._log_lines.target.close()
                elif created:
                    cache.clear(self.cache)
                    unlocked.callback(self._remove, created)  # Windows deletes no open file

    def check(self, config: Config) -> None:
        """Refuse a run that would replace a user's file, or a model that it reads."""
        check_folder(self.path, flag="--output")
        training = config.training
        teacher = training.teacher and training.teacher.model
        for key, folder in (("init_from", training.init_from), ("teacher", teacher)):
            own = [self.model, self.checkpoints.path, self.replacement]
            own += [self.candidates] if config.auto else []
            if folder and any(
                (folder / "model").resolve().is_relative_to(p.resolve()) for p in own
            ):
                raise UserError(
                    f"{config.where('training', key)}: this model is in the run's own folder, where"
                    " the run would replace it. Choose another folder with --output."
                )
        names = [
            _METRICS,
            _HISTORY,
            SPLIT,
            *[BEST, LEADERBOARD] * bool(config.auto),
            *([REPORT, _EVIDENCE] if training.report else []),
        ]
        self.manifest.refuse_others([*names, *([LOG.name] if self._log == LOG else [])])
        for folder in (self.model, *self.checkpoints.path.glob(f"step-{'[0-9]' * 8}")):
            for name in () if model_folder.is_model(folder) else PARTS:
                if (folder / name).exists() and name != model_folder.VOCABULARIES:
                    raise not_ours(folder / name)

    def refuse_if_used(self, fix: str) -> None:
        """Stop if the folder holds an earlier run's results."""
        results = map(self.manifest.owns, (_METRICS, _HISTORY))
        if model_folder.is_model(self.model) or self.checkpoints.all() or any(results):
            second = ", and its unfinished replacement" * self.replacement.exists()
            raise UserError(f"{self.path}: this folder already holds a run{second}. {fix}")

    def checkpoint(self, name: str | None) -> Checkpoint:
        """The one to resume from. Those of an unfinished replacement come first."""
        if name is None and self.manifest.owns(LEADERBOARD) and not self._has_checkpoints():
            raise UserError(f"{self.path}: this is a search. To go on with it, add --auto SECONDS.")
        newer = Checkpoints(self.replacement / "checkpoints")
        names = [checkpoint.path.name for checkpoint in newer.all()]
        found = (newer if names and name in (None, *names) else self.checkpoints).find(name)
        if _is_in(found, self.replacement):
            self._work_in(self.replacement)
        elif not _is_in(found, self.path):
            self.refuse_if_used("For another run's checkpoint, choose a new folder with --output.")
        return found

    def start(self, resumed: Checkpoint | None, cache_entries: list[Path]) -> None:
        """Go back to how things were at a checkpoint, or else to nothing. Begin the log."""
        if not self.is_replacing and self.replacement.exists():
            log.warning("The unfinished run in %s is discarded.", self.replacement)
            remove(self.replacement)
        if not resumed and model_folder.is_model(self.model):
            self._work_in(self.replacement)
        for folder in (self.path, self.model, self.checkpoints.path):
            remove_drafts(folder)
        cache.clear(self.cache, keeping=cache_entries)
        if not self.is_replacing:
            self.manifest.remove(*_RESULTS, *([] if resumed else [_HISTORY]))
        self.checkpoints.remove_after(resumed.notes()["step"] if resumed else -1)
        if resumed and resumed.best_model.exists():
            self._take_model(resumed.best_model)
        if not resumed:
            self.manifest.remove(f"{self.events.name}/*")
        self._begin_log(append=bool(resumed))

    def reopen(self, *, replacing: bool) -> None:
        """Go on with a search, which has no checkpoint."""
        if replacing:
            self._work_in(self.replacement)
        self._begin_log(append=True)

    def _begin_log(self, *, append: bool) -> None:
        path = self._log and self.path / self._log
        if path and path.parent == self.path:
            self.manifest.claim(path.name)
        self._log_lines.setTarget(log_file(path, append=append))
        self._log_lines.flush()
        if self.is_replacing:
            log.info("The earlier run stays until this one, in %s, has ended.", self.replacement)

    def trained(self) -> None:
        """Training has ended."""
        if not self.finishes_late:
            self.finish()

    def finish(self) -> None:
        """Put a replacement in the earlier run's place. If that breaks off, it can be resumed."""
        if not self.is_replacing:
            return
        model, checkpoints, history = self.model, self.checkpoints.all(), self._history
        self._work_in(self.path)
        self._take_model(model)
        self.manifest.remove(*_RESULTS)
        link(history, self.manifest.claim(_HISTORY))
        self.checkpoints.remove_after(-1)
        for checkpoint in checkpoints:
            self.checkpoints.take(checkpoint)
        remove(self.replacement)

    def write_model(self, model: Model, weights: Arrays) -> None:
        """Store the best model so far."""
        if model_folder.is_model(self.model):
            model_folder.save_model(self.model, model, weights, sibling=self.model)
            return
        with atomic_folder(self.model, replacing=model_folder.FILES) as draft:
            model_folder.save_model(draft, model, weights)

    def assemble_model(self, model: Model, sources: Sequence[Path]) -> None:
        """Store a model whose members are stored already."""
        with atomic_folder(self.model, replacing=model_folder.CONTENTS) as draft:
            model_folder.assemble(draft, model, sources)

    def write_history(self, lines: list[dict[str, Any]]) -> None:
        """Store a line for each validation."""
        if not (self.is_replacing or self.manifest.owns(_HISTORY)):
            self.manifest.claim(_HISTORY)
        write_text(self._history, "".join(to_json(line) + "\n" for line in lines))

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        """Store the final scores."""
        self.manifest.write_text(_METRICS, to_json(metrics, indent=2) + "\n")

    def write_split(self, split: Split) -> None:
        """Store which rows of `data.train` were learnt, and which were held out."""
        with self.manifest.writing(SPLIT) as draft:
            draft.write_bytes(split.as_bytes())

    def write_evidence(self, evidence: dict[str, Any]) -> None:
        """Store what the report shows of the rows, so that it can be drawn again without them."""
        stored = {"format_version": FORMAT_VERSION} | evidence
        self.manifest.write_text(_EVIDENCE, to_json(stored) + "\n")

    def history(self) -> list[dict[str, Any]]:
        """A line for each validation."""
        with reading(self._history):
            return list(map(json.loads, self._history.read_bytes().splitlines()))

    def results(self) -> dict[str, Any]:
        """The `history` and `config`, and the `metrics` and `evidence` if the run has them."""
        if not self._history.is_file():
            raise UserError(f"{self.path}: there is no run here. Name a run's folder.")
        results: dict[str, Any] = {"history": self.history()}
        for name, file in (("metrics", _METRICS), ("evidence", _EVIDENCE)):
            with reading(self.path / file) as path:
                stored = json.loads(path.read_bytes()) if path.exists() else {}
                refuse_later_format(path, stored.get("format_version", 1))
            results[name] = stored
        return results | {"config": read_description(self.model)["config"]}

    def cross_validation(self) -> dict[str, Any] | None:
        """The scores of its folds, if it holds those and no run of its own."""
        if self._history.is_file() or not (self.path / FOLDS).is_file():
            return None
        with reading(self.path / FOLDS) as path:
            return dict(json.loads(path.read_bytes()))

    def _has_checkpoints(self) -> bool:
        return any(Checkpoints(own / "checkpoints").all() for own in (self.path, self.replacement))

    def _work_in(self, folder: Path) -> None:
        self.model, self.checkpoints = folder / "model", Checkpoints(folder / "checkpoints")
        self._history, self.is_replacing = folder / _HISTORY, folder == self.replacement

    def _take_model(self, source: Path) -> None:
        with atomic_folder(self.model, replacing=model_folder.CONTENTS) as draft:
            model_folder.copy_model(source, draft)

    def _remove(self, created: list[Path]) -> None:
        with suppress(OSError):
            (self.path / _LOCK).unlink()
        for folder in created:
            remove_if_empty(folder)


def _is_in(checkpoint: Checkpoint, run: Path) -> bool:
    return checkpoint.path.resolve().parent == (run / "checkpoints").resolve()
