"""Score a smaller copy of a model beside the original, and refuse one that loses too much."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from learningmachine import limits
from learningmachine.config.description import find_model
from learningmachine.console import log_held_back
from learningmachine.data.tables.reader import name_of
from learningmachine.data.tables.table import Table
from learningmachine.dataset.dataset import validation_tables
from learningmachine.errors import UserError, argument, counted
from learningmachine.events import CopyScored, Listener
from learningmachine.files import scratch_folder
from learningmachine.model.model import Model
from learningmachine.model.scores import score
from learningmachine.problems.metrics.metric import first_metric
from learningmachine.storage.model_folder import load_model, megabytes_of
from learningmachine.storage.run_folder import RunFolder

Write = Callable[[Path, Path], object]
"""A function that writes a smaller copy of the model in one folder into another."""


class Tolerance:
    """How much of its first metric a model may lose, on `data` or else on its validation rows.

    For an error, which has a unit, `loss` is a share. `events` gets the scores of both models.
    """

    def __init__(self, loss: float | None, data: list[Path] | None, events: Listener) -> None:
        self.loss = limits.TOLERANCE if loss is None else loss
        self.data, self.events = data, events
        if not self.loss >= 0:
            raise UserError(f"{argument('tolerance')} must be 0 or more, but is {loss}.")

    @contextmanager
    def baseline(self, source: Path, model: Model) -> Iterator["Baseline"]:
        """Yield the scores of the original model, to hold its copy against."""
        run = RunFolder.around(find_model(source))
        held_out, earlier = validation_tables(run, model.processor), None
        with scratch_folder() as scratch:
            validated = run.validated_model(scratch / "original") if held_out else None
            if validated is None:
                held_out = []
            elif validated != run.model:
                earlier = validated
            rows = held_out
            if self.data:
                chunks = model.rows_to_score(self.data, model.config.data)
                rows = [chunk.table for chunk in chunks] or held_out
            if not rows:
                raise UserError(
                    f"{source}: this model has no held-out rows in a run's cache. Pass"
                    f" {argument('data')} with labelled rows that it was not trained on."
                )
            original = load_model(earlier) if earlier and not self.data else model
            yield Baseline(self, original, megabytes_of(source), rows, held_out, earlier)


class Baseline:
    """The original's first metric for each target. `held_out` has its validation rows, if known.

    If a refit has learnt those rows, the model from before it is in the folder `earlier`.
    """

    def __init__(
        self,
        tolerance: Tolerance,
        model: Model,
        megabytes: float,
        rows: list[Table],
        held_out: list[Table],
        earlier: Path | None,
    ) -> None:
        self._tolerance, self._megabytes, self._rows = tolerance, megabytes, rows
        self.held_out, self._earlier, self._scores = held_out, earlier, self._scores_of(model)
        self._higher_is_better = {
            model.processor.key(target, name): metric.higher_is_better
            for target, problem in model.problems.items()
            for name, metric in [first_metric(problem)]
        }

    def copy_for_held_out_rows(self, folder: Path, write: Write) -> Path:
        """Return `folder`, or after a refit a like copy of the model that held the rows out."""
        if not self._earlier:
            return folder
        if not (copy := self._earlier.with_name("copy")).exists():
            copy.mkdir()
            with log_held_back():  # writing the real one has said the same
                write(self._earlier, copy)
        return copy

    def check_loss(self, folder: Path, write: Write) -> None:
        """Score the copy in a folder, and refuse it if it has lost too much."""
        tolerance, count = self._tolerance, sum(map(len, self._rows))
        scored = folder if tolerance.data else self.copy_for_held_out_rows(folder, write)
        copy_scores = self._scores_of(load_model(scored))
        source = name_of(tolerance.data) if tolerance.data else "validation"
        rows = f"{counted(count, 'row')} of {source}"
        if scored != folder:
            rows += " (by the weights from before the refit)"
        scores, faults = {}, []
        for name, higher_is_better in self._higher_is_better.items():
            before, after = self._scores[name], copy_scores[name]
            loss = before - after if higher_is_better else after - before
            scores[name] = before, after, loss
            allowed = tolerance.loss * (1 if higher_is_better else abs(before))
            if math.isnan(loss):
                faults.append(
                    f"{name} is undefined on {rows}. Pass {argument('data')} with other rows"
                )
            elif loss > allowed + 1e-12:
                faults.append(
                    f"{name} loses {loss:.4f} on {rows}, and may lose {allowed:.4g}. Raise"
                    f" {argument('tolerance')} to accept that"
                )
        tolerance.events(CopyScored(rows, (self._megabytes, megabytes_of(folder)), scores))
        if faults:
            raise UserError(f"{faults[0]}. Nothing was written.")

    def _scores_of(self, model: Model) -> dict[str, float]:
        return score(model.predictions_on(self._rows), model.calibration)
