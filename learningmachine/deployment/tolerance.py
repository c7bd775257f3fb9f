"""Score a smaller copy of a model beside the original, and refuse one that loses too much."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from learningmachine.config.description import find_model
from learningmachine.console import log_held_back
from learningmachine.data.tables.reader import name_of
from learningmachine.data.tables.table import Table
from learningmachine.dataset.dataset import validation_tables
from learningmachine.errors import UserError, counted
from learningmachine.files import scratch_folder
from learningmachine.model.model import Model
from learningmachine.model.scores import score
from learningmachine.problems.metrics.metric import first_metric
from learningmachine.storage.model_folder import load_model, megabytes_of
from learningmachine.storage.run_folder import RunFolder

Write = Callable[[Path, Path], object]
"""Writes the smaller copy of the model in one folder into another."""


@dataclass(frozen=True)
class Tolerance:
    """How much of its first metric a model may lose, on `data` or else on its validation rows.

    Of an error, which has a unit, `loss` is a share. `show` gets the table of the comparison.
    """

    loss: float
    data: list[Path] | None
    show: Callable[[str], None]

    def __post_init__(self) -> None:
        if not self.loss >= 0:
            raise UserError(f"--tolerance must be 0 or more, but is {self.loss}.")

    @contextmanager
    def baseline(self, source: Path, model: Model) -> Iterator["Baseline"]:
        """Score the original."""
        run = RunFolder.around(find_model(source))
        held_out, earlier = validation_tables(run, model.processor), None
        with scratch_folder() as scratch:
            validated = run.validated_model(scratch / "original") if held_out else None
            if validated is None:
                held_out = []
            elif validated != run.model:
                earlier = validated
            if not (rows := self._given_rows(model) or held_out):
                raise UserError(
                    f"{source}: this model has no held-out rows in a run's cache. Pass --data with"
                    " labelled rows that it was not trained on."
                )
            original = load_model(earlier) if earlier and not self.data else model
            yield Baseline(self, original, megabytes_of(source), rows, held_out, earlier)

    def _given_rows(self, model: Model) -> list[Table]:
        if not self.data:
            return []
        return [rows.table for rows in model.rows_to_score(self.data, model.config.data)]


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

    def for_held_out_rows(self, folder: Path, write: Write) -> Path:
        """The copy in a folder, or else one that is made alike and has not seen those rows."""
        if not self._earlier:
            return folder
        if not (copy := self._earlier.with_name("copy")).exists():
            copy.mkdir()
            with log_held_back():  # writing the real one has said the same
                write(self._earlier, copy)
        return copy

    def require_kept_by(self, folder: Path, write: Write) -> None:
        """Show both models, and refuse the one in the folder if it has lost too much."""
        tolerance, count = self._tolerance, sum(map(len, self._rows))
        scored = folder if tolerance.data else self.for_held_out_rows(folder, write)
        scores = self._scores_of(load_model(scored))
        source = name_of(tolerance.data) if tolerance.data else "validation"
        source += " (by the weights from before the refit)" * (scored != folder)
        on = f"{counted(count, 'row')} of {source}"
        lines = [["", "original", "result", "loss"]]
        lines.append(["MB", f"{self._megabytes:.2f}", f"{megabytes_of(folder):.2f}", ""])
        faults = []
        for name, higher in self._higher_is_better.items():
            before, after = self._scores[name], scores[name]
            loss = before - after if higher else after - before
            lines.append([name, f"{before:.4f}", f"{after:.4f}", f"{loss:.4f}"])
            allowed = tolerance.loss * (1 if higher else abs(before))
            if math.isnan(loss):
                faults.append(f"{name} is undefined on {on}. Pass --data with other rows")
            elif loss > allowed + 1e-12:
                faults.append(
                    f"{name} loses {loss:.4f} on {on}, and may lose {allowed:.4g}. Raise"
                    " --tolerance to accept that"
                )
        width = max(len(line[0]) for line in lines)
        rows = (f"{name:{width}}" + "".join(f"  {n:>10}" for n in rest) for name, *rest in lines)
        tolerance.show("\n".join([f"On {on}:", *map(str.rstrip, rows)]))
        if faults:
            raise UserError(f"{faults[0]}. Nothing was written.")

    def _scores_of(self, model: Model) -> dict[str, float]:
        return score(model.predictions_on(self._rows), model.calibration)
