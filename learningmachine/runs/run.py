"""The `RunWriter`, which alone writes a run's folder."""

import logging
import logging.handlers
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from learningmachine import files
from learningmachine.config.config import Config
from learningmachine.config.description import FORMAT_VERSION
from learningmachine.console import log_file, logging_to
from learningmachine.data.arrays import Arrays
from learningmachine.dataset.split import SPLIT
from learningmachine.errors import UserError, argument
from learningmachine.fitters.fit import Fit
from learningmachine.model.model import Model
from learningmachine.model.processor import Processor
from learningmachine.reports.page import report_page
from learningmachine.runs.assessment import Assessment, validation_metrics
from learningmachine.runs.checkpoints import PARTS, Checkpoint, Checkpoints
from learningmachine.runs.mlflow_tracking import track
from learningmachine.storage import cache, model_folder
from learningmachine.storage.manifest import foreign_file_error
from learningmachine.storage.outputs import check_folder
from learningmachine.storage.run_folder import (
    BEST,
    EVIDENCE,
    HISTORY,
    LEADERBOARD,
    LOG,
    METRICS,
    REPORT,
    RunFolder,
)

log = logging.getLogger(__name__)

_RESULTS = (METRICS, SPLIT, EVIDENCE, REPORT)


@dataclass(frozen=True)
class Start:
    """What to do about an earlier run in the folder, and where to log.

    Args:
        force: Replace the earlier run.
        resume: Go on from its latest checkpoint, or from the one with this name.
        log: The log's file, from the run's folder.
    """

    force: bool = False
    resume: bool | str = False
    log: Path | None = LOG

    def __post_init__(self) -> None:
        if self.force and self.resume:
            raise UserError("`force` replaces a run and `resume` goes on with it. Choose one.")


class RunWriter(RunFolder):
    """Writes a run's folder, and never removes a file that a run did not write.

    A caller uses `check`, then holds `claimed`, calls `begin` once nothing can be refused any more,
    and ends with `finish`. A run that replaces a model keeps its own model, checkpoints and history
    in `replacement` until it finishes.
    """

    def __init__(self, config: Config, start: Start) -> None:
        super().__init__(config.output)
        self.config, self.start = config, start
        self.replacement = self.path / "replacement.partial"
        self._work_in(self.path)
        self._stored_processor: Processor | None = None
        # Lines wait here until the run begins, since a run that is refused leaves nothing.
        self._log_lines = logging.handlers.MemoryHandler(capacity=1)

    def check(self) -> None:
        """Refuse a run that would replace a user's file, or a model that it reads."""
        check_folder(self.path, flag=argument("output"))
        config, training = self.config, self.config.training
        replaced = [self.model, self.checkpoints.path, self.replacement]
        names = [METRICS, HISTORY, SPLIT]
        if config.auto:
            replaced.append(self.candidates)
            names += [BEST, LEADERBOARD]
        if training.report:
            names += [REPORT, EVIDENCE]
        if self.start.log == LOG:
            names.append(LOG.name)
        teacher = training.teacher and training.teacher.model
        for key, folder in (("init_from", training.init_from), ("teacher", teacher)):
            if folder and any(_is_within(folder / "model", path) for path in replaced):
                raise UserError(
                    f"{config.where('training', key)}: this model is in the run's own folder,"
                    " where the run would replace it. Choose another folder with"
                    f" {argument('output')}."
                )
        self.manifest.refuse_others(names)
        for folder in (self.model, *self.checkpoints.path.glob(f"step-{'[0-9]' * 8}")):
            if model_folder.is_model(folder):
                continue
            for name in PARTS:
                if (folder / name).exists() and name != model_folder.VOCABULARIES:
                    raise foreign_file_error(folder / name)

    @contextmanager
    def claimed(self, *, can_resume: bool) -> Iterator[None]:
        """Keep other runs out, refuse a folder that is in use, and copy the log to its file."""
        created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        refusal = (
            f"{self.path}: another run is writing to this folder. Wait for it to end, or choose"
            f" another folder with {argument('output')}."
        )
        with ExitStack() as unlocked, files.locked(self.path, refusal), logging_to(self._log_lines):
            files.end_swap(self.model)
            try:
                if not (self.start.force or self.start.resume):
                    resume = f"{argument('resume')} to go on with it or " if can_resume else ""
                    self._refuse_if_used(
                        f"Pass {resume}{argument('force')} to replace it, or choose another folder"
                        f" with {argument('output')}."
                    )
                yield
            finally:
                files.remove_if_empty(self.replacement)
                if self._log_lines.target:
                    with suppress(OSError):
                        self._log_lines.target.close()
                elif created:
                    cache.clear(self.cache)
                    unlocked.callback(self._remove_folders, created)  # Windows deletes no open file

    def checkpoint_to_resume(self) -> Checkpoint | None:
        """Return the checkpoint that `start` asks for. An unfinished replacement's come first."""
        if not self.start.resume:
            return None
        name = self.start.resume if isinstance(self.start.resume, str) else None
        newer = Checkpoints(self.replacement / "checkpoints")
        names = [checkpoint.path.name for checkpoint in newer.all()]
        if not (name or names or self.checkpoints.all()) and self.manifest.owns(LEADERBOARD):
            raise UserError(f"{self.path}: this is a search. To go on with it, add --auto SECONDS.")
        checkpoint = (newer if names and name in (None, *names) else self.checkpoints).find(name)
        home = checkpoint.path.resolve().parent
        if home == newer.path.resolve():
            self._work_in(self.replacement)
        elif home != self.checkpoints.path.resolve():
            self._refuse_if_used(
                f"For another run's checkpoint, choose a new folder with {argument('output')}."
            )
        return checkpoint

    def begin(self, cache_entries: list[Path], resumed: Checkpoint | None = None) -> None:
        """Put the folder back to a checkpoint, or else clear it, and open the log's file.

        A second call does nothing. The cache keeps only the given entries.
        """
        if self._log_lines.target:
            return
        if not self.is_replacing and self.replacement.exists():
            log.warning("The unfinished run in %s is discarded.", self.replacement)
            files.remove(self.replacement)
        is_finished = not self.is_replacing and self.manifest.owns(METRICS)
        if model_folder.is_model(self.model) and (is_finished or not resumed):
            checkpoints = self.checkpoints.all() if resumed else []
            self._work_in(self.replacement)
            for checkpoint in reversed(checkpoints):
                self.checkpoints.take(checkpoint)
        for folder in (self.path, self.model, self.checkpoints.path):
            files.remove_drafts(folder)
        cache.clear(self.cache, keeping=cache_entries)
        if not self.is_replacing:
            self.manifest.remove(*_RESULTS, LEADERBOARD, *([] if resumed else [HISTORY]))
        self.checkpoints.remove_after(resumed.notes()["step"] if resumed else -1)
        if resumed and resumed.best_model.exists():
            self._copy_model_from(resumed.best_model)
        if not resumed:
            self.manifest.remove(f"{self.events.name}/*")
        self._open_log(append=bool(resumed))

    def resume_search(self, *, replacing: bool) -> None:
        """Go on with a search, which has no checkpoint. This takes the place of `begin`."""
        if replacing:
            self._work_in(self.replacement)
        self._open_log(append=True)

    def save_best_weights(self, model: Model, weights: Arrays) -> None:
        """Store the best model of a training that is under way, in case it is killed."""
        if model_folder.is_model(self.model):
            model_folder.save_model(self.model, model, weights, sibling=self.model)
        else:
            with files.atomic_folder(self.model, replacing=model_folder.FILES) as draft:
                model_folder.save_model(draft, model, weights)
        self._stored_processor = model.processor

    def save_history(self, lines: list[dict[str, Any]]) -> None:
        """Store a line for each validation."""
        if not (self.is_replacing or self.manifest.owns(HISTORY)):
            self.manifest.claim(HISTORY)
        files.write_text(self.history_file, "".join(files.to_json(line) + "\n" for line in lines))

    def save(self, fit: Fit) -> None:
        """Store a fit with its validation scores. A search does so for its best model so far."""
        sibling = self.model if fit.model.processor is self._stored_processor else None
        with files.atomic_folder(self.model, replacing=model_folder.CONTENTS) as draft:
            model_folder.save_whole_model(draft, fit.model, sibling)
        self.save_history(fit.history)
        if not self.is_replacing:
            self._save_validation(fit)

    def finish(self, fit: Fit) -> dict[str, Any]:
        """End the run: store the fit, score it, write the report, and return the metrics.

        The model is stored first, so that no fault in the test rows can cost it.
        """
        self.save(fit)
        if self.is_replacing:
            self._replace_the_earlier_run()
            self._save_validation(fit)
        assessment = Assessment(fit, self.config)
        self._save_metrics(assessment.metrics)
        assessment.log_summary(self.model)
        if self.config.training.report:
            evidence = {"format_version": FORMAT_VERSION} | assessment.evidence()
            self.manifest.write_text(EVIDENCE, files.to_json(evidence) + "\n")
            self.manifest.write_text(REPORT, report_page([self.path]))
            log.info("Its report is %s", self.report)
        if self.config.training.mlflow:
            track(self.config, fit.model.config, assessment.metrics, self)
        assessment.log_advice()
        return assessment.metrics

    def _save_validation(self, fit: Fit) -> None:
        """Store the scores, the split, and the weights that gave the scores if they differ."""
        self._save_metrics(validation_metrics(fit, self.config))
        if len(fit.split.roles):
            with self.manifest.writing(SPLIT) as draft:
                draft.write_bytes(fit.split.as_bytes())
        for file in self.cache.glob(self.before_refit_file("*").name):
            file.unlink()
        for member, weights in fit.weights_before_refit.items():
            model_folder.save_arrays(self.before_refit_file(member), weights)

    def _save_metrics(self, metrics: dict[str, Any]) -> None:
        self.manifest.write_text(METRICS, files.to_json(metrics, indent=2) + "\n")

    def _replace_the_earlier_run(self) -> None:
        """Move the replacement into place. If that breaks off, it can still be resumed."""
        model, checkpoints, history = self.model, self.checkpoints.all(), self.history_file
        self._work_in(self.path)
        self._copy_model_from(model)
        self.manifest.remove(*_RESULTS, *([] if self.config.auto else [LEADERBOARD]))
        files.link(history, self.manifest.claim(HISTORY))
        self.checkpoints.remove_after(-1)
        for checkpoint in checkpoints:
            self.checkpoints.take(checkpoint)
        files.remove(self.replacement)

    def _refuse_if_used(self, fix: str) -> None:
        has_results = self.manifest.owns(METRICS) or self.manifest.owns(HISTORY)
        if model_folder.is_model(self.model) or self.checkpoints.all() or has_results:
            second = ", and its unfinished replacement" if self.replacement.exists() else ""
            raise UserError(f"{self.path}: this folder already holds a run{second}. {fix}")

    def _open_log(self, *, append: bool) -> None:
        path = self.start.log and self.path / self.start.log
        if path and path.parent == self.path:
            self.manifest.claim(path.name)
        self._log_lines.setTarget(log_file(path, append=append))
        self._log_lines.flush()
        if self.is_replacing:
            log.info("The earlier run stays until this one, in %s, has ended.", self.replacement)

    def _work_in(self, folder: Path) -> None:
        """Keep the model, the checkpoints and the history in this folder from now on."""
        self.model, self.checkpoints = folder / "model", Checkpoints(folder / "checkpoints")
        self.history_file, self.is_replacing = folder / HISTORY, folder == self.replacement

    def _copy_model_from(self, source: Path) -> None:
        with files.atomic_folder(self.model, replacing=model_folder.CONTENTS) as draft:
            model_folder.copy_model(source, draft)

    def _remove_folders(self, created: list[Path]) -> None:
        with suppress(OSError):
            (self.path / files.LOCK).unlink()
        for folder in created:
            files.remove_if_empty(folder)


def _is_within(path: Path, folder: Path) -> bool:
    return path.resolve().is_relative_to(folder.resolve())
