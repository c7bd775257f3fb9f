"""Watch a network as it trains: sample predictions in the log, and TensorBoard."""

import functools
import logging
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from learningmachine.data.tables.cells import as_text
from learningmachine.errors import quoted
from learningmachine.events import Ended, EpochEnded, Event, Progressed, Stepped, Validated
from learningmachine.fitters.gradient.fitter import TrainerBuilt
from learningmachine.fitters.gradient.trainer import Trainer
from learningmachine.layers.value import Value
from learningmachine.model.scores import Scores
from learningmachine.problems.problem import PredictOptions
from learningmachine.runs.run import RunWriter

log = logging.getLogger(__name__)

_SAMPLE_ROWS = 3


class Monitor(ExitStack):
    """A listener that logs samples and feeds TensorBoard, if the config asks for them."""

    def __init__(self, run: RunWriter) -> None:
        super().__init__()
        self._run = run
        self._tensorboard: _TensorBoard | None = None

    def __call__(self, event: Event) -> None:
        match event:
            case TrainerBuilt(trainer):
                self._trainer = trainer
                if trainer.cfg.tensorboard:
                    self._tensorboard = _TensorBoard(trainer, self._run, self)
            case EpochEnded():
                every = self._trainer.cfg.sample_every_epochs
                if every and event.epoch % every == 0:
                    _log_samples(self._trainer)
            case Ended():
                self.close()
            case _ if self._tensorboard:
                self._tensorboard.write(event)


def _log_samples(trainer: Trainer) -> None:
    """Log a few validation rows with their predictions. They are the same rows each time."""
    processor, valid = trainer.dataset.processor, trainer.dataset.valid
    table = next(valid.tables())
    rows = valid.parse(table.take(range(0, len(table), -(-len(table) // _SAMPLE_ROWS))))
    with trainer.averaged():
        decoded, _ = trainer.model.decode(processor.encode(rows, labels=False), PredictOptions())
    columns = {name: rows.texts(name) for name in processor.inputs}
    for name, problem in trainer.model.problems.items():
        predicted = problem.render(decoded[name], rows, PredictOptions())["prediction"]
        columns[name] = rows.table.texts(problem.column)
        columns[processor.key(name, "prediction")] = list(map(as_text, predicted))
    for cells in zip(*columns.values(), strict=True):
        pairs = (f"{name} {quoted(cell)}" for name, cell in zip(columns, cells, strict=True))
        log.info("  Sample: %s", "  ".join(pairs))


class _TensorBoard:
    """Writes scores, rates and histograms for TensorBoard, until `cleanup` is closed."""

    def __init__(self, trainer: Trainer, run: RunWriter, cleanup: ExitStack) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._trainer = trainer
        self._activations: dict[str, Tensor] = {}
        # Events from after a resumed checkpoint belong to steps that are about to be taken again.
        purged = trainer.step + 1 if trainer.step else None
        earlier = set(run.events.glob("*"))
        self._writer = cleanup.enter_context(SummaryWriter(str(run.events), purge_step=purged))
        for file in set(run.events.glob("*")) - earlier:
            run.manifest.claim(file.relative_to(run.path).as_posix())
        if trainer.cfg.histogram_every_steps:
            for name, layer in trainer.network.layers.named_children():
                keep = functools.partial(self._keep_output, name)
                cleanup.enter_context(layer.register_forward_hook(keep))

    def write(self, event: Event) -> None:
        """Write the figures of an event, if it has any."""
        match event:
            case Stepped():
                norm = float(event.gradient_norm or 0)
                self._write_scalars("lr", event.rates)
                self._write_scalars("step", {"loss": float(event.loss), "gradient_norm": norm})
                if self._wants_histograms:
                    self._write_histograms()
            case Progressed():
                self._write_scalars("train", event.train)
                self._write_scalars("speed", {"examples_per_second": event.examples_per_second})
            case Validated():
                for group, scores in ({"valid": event.valid} | event.others).items():
                    self._write_scalars(group, scores)
                self._writer.flush()

    @property
    def _wants_histograms(self) -> bool:
        every = self._trainer.cfg.histogram_every_steps
        return bool(every and self._trainer.step % every == 0)

    def _keep_output(self, name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        if self._wants_histograms and layer.training and isinstance(output, Value):
            self._activations[f"activations/{name}"] = output.values.detach()[output.mask]

    def _write_scalars(self, group: str, scores: Scores) -> None:
        for name, score in scores.items():
            self._writer.add_scalar(f"{group}/{name}", score, self._trainer.step)

    def _write_histograms(self) -> None:
        weights = {f"parameters/{n}": p for n, p in self._trainer.network.named_weights().items()}
        for name, values in (self._activations | weights).items():
            if len(finite := values[torch.isfinite(values)]):
                self._writer.add_histogram(name, finite.detach().float(), self._trainer.step)
