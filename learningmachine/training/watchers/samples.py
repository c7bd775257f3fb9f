"""Log a few predictions, so that a user sees what the scores mean."""

import logging
from collections.abc import Iterable

from learningmachine.data.tables.table import as_text
from learningmachine.errors import quoted
from learningmachine.pipeline.model import Model
from learningmachine.problems.problem import Rendering
from learningmachine.training.records import EpochEnded, Record, Records
from learningmachine.training.trainer import Trainer

log = logging.getLogger(__name__)

_ROWS = 3


def with_samples(records: Iterable[Record], trainer: Trainer, model: Model) -> Records:
    """Show the same validation rows every `sample_every_epochs` epochs."""
    every, codec = trainer.settings.sample_every_epochs, model.codec
    valid = trainer.validator.data.valid
    for record in records:
        if every and isinstance(record, EpochEnded) and record.epoch % every == 0:
            table = next(valid.tables())
            rows = valid.parse(table.take(range(0, len(table), -(-len(table) // _ROWS))))
            with trainer.learner.updater.averaged():
                decoded = model.decode(codec.encode(rows, labels=False), Rendering())
            lines = {name: rows.texts(name) for name in codec.config.inputs}
            for name, problem in codec.problems.items():
                predicted = problem.render(decoded[name], rows, Rendering())["prediction"]
                lines[name] = rows.table.texts(problem.column)
                lines[codec.key(name, "prediction")] = list(map(as_text, predicted))
            for cells in zip(*lines.values(), strict=True):
                pairs = (f"{name} {quoted(cell)}" for name, cell in zip(lines, cells, strict=True))
                log.info("  Sample: %s", "  ".join(pairs))
        yield record
