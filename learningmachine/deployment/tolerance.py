"""Score a smaller copy of a model beside the original, and refuse one that loses too much."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from learningmachine.config.description import find_model
from learningmachine.data.rows import Rows
from learningmachine.data.tables.reading import name_of
from learningmachine.data.tables.table import Table
from learningmachine.errors import UserError, counted
from learningmachine.options import as_list
from learningmachine.pipeline.corpus import read_labelled
from learningmachine.pipeline.model import Model
from learningmachine.pipeline.scores import Predictions, score
from learningmachine.problems.metrics.metric import metrics_of
from learningmachine.storage.model_folder import load_model, megabytes_of
from learningmachine.training.preparation import validation_tables

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledRows:
    """Rows that have passed their checks."""

    tables: list[Table]

    def predicted_by(self, model: Model) -> Predictions:
        """A model's answers."""
        processor = model.processor
        rows = (Rows.parse(table, processor.inputs)[0] for table in self.tables)
        return model.predictions(processor.encode(own, labels=True) for own in rows)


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

    def baseline(self, source: Path, model: Model) -> "Baseline":
        """Score the original."""
        tables = validation_tables(find_model(source).parent, model.processor)
        rows = held_out = LabelledRows(tables) if tables else None
        if self.data:
            trained_on = {path.name for path in as_list(model.config.data.train or [])}
            for path in (path for path in self.data if path.name in trained_on):
                log.warning("%s: a file of this name was trained on, whose rows hide a loss.", path)
            read = read_labelled(self.data, model.config.data, model.processor)
            rows = LabelledRows([own.table for own in read])
        if not rows:
            raise UserError(
                f"{source}: this model has no held-out rows in a run's cache. Pass --data with"
                " labelled rows that it was not trained on."
            )
        return Baseline(self, model, megabytes_of(source), rows, held_out)


class Baseline:
    """The original's first metric for each target. `held_out` has its validation rows, if known."""

    def __init__(
        self,
        tolerance: Tolerance,
        model: Model,
        megabytes: float,
        rows: LabelledRows,
        held_out: LabelledRows | None,
    ) -> None:
        self._tolerance, self._megabytes, self._rows = tolerance, megabytes, rows
        self.held_out, self._scores = held_out, self._scores_of(model)
        self._higher_is_better = {
            model.processor.key(target, name): metric.higher_is_better
            for target, problem in model.problems.items()
            for name, metric in list(metrics_of(problem).items())[:1]
        }

    def require_kept_by(self, folder: Path) -> None:
        """Show both models, and refuse the one in the folder if it has lost too much."""
        tolerance, scores = self._tolerance, self._scores_of(load_model(folder))
        count = sum(map(len, self._rows.tables))
        source = name_of(tolerance.data) if tolerance.data else "validation"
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
        return score(self._rows.predicted_by(model), model.calibration)
