"""Hooks on the loop's records: progress, samples and TensorBoard. Each passes a record on."""

import functools
import logging
import math
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from learningmachine.console import SHOWN_IN_THE_BAR, progress_bar
from learningmachine.data.tables.cells import as_text
from learningmachine.errors import quoted
from learningmachine.fitters.callbacks import (
    EpochEnded,
    Progressed,
    Record,
    Records,
    Stepped,
    Validated,
)
from learningmachine.fitters.gradient.trainer import Trainer
from learningmachine.layers.value import Value
from learningmachine.model.scores import Scores, describe_scores
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.run_folder import RunFolder

log = logging.getLogger(__name__)

_ROWS = 3


def with_progress(records: Iterable[Record], validated_on: str) -> Records:
    """Show each record in the log or the progress bar, and pass it on."""
    with progress_bar(unit="step", dynamic_ncols=True) as bar:
        for record in records:
            match record:
                case Stepped():
                    if record.batch == 1 or not bar.total:
                        bar.set_description(f"epoch {record.epoch}", refresh=False)
                        bar.reset(total=record.batches)
                    bar.update(record.batch - bar.n)
                case Progressed():
                    known = {n: score for n, score in record.train.items() if not math.isnan(score)}
                    text = f"lr {record.lr:.3g}  {describe_scores(known)}"
                    bar.set_postfix_str(text, refresh=False)
                    log.info(
                        "  epoch %d  step %d  %.0f examples/s  %s",
                        *(record.epoch, record.step, record.examples_per_second, text),
                        extra={SHOWN_IN_THE_BAR: not bar.disable},
                    )
                case Validated():
                    log.info(
                        "Epoch %d  step %d  %.0f s  train loss %.4f  %s %s%s",
                        *(record.epoch, record.step, record.seconds, record.train["loss"]),
                        *(validated_on, describe_scores(record.valid)),
                        "  (best)" if record.best else "",
                    )
                    for name, scores in record.others.items():
                        log.info("  %s: %s", name, describe_scores(scores))
            yield record


def with_samples(records: Iterable[Record], trainer: Trainer) -> Records:
    """Show the same validation rows every `sample_every_epochs` epochs."""
    every, processor = trainer.cfg.sample_every_epochs, trainer.data.processor
    valid = trainer.data.valid
    for record in records:
        if every and isinstance(record, EpochEnded) and record.epoch % every == 0:
            table = next(valid.tables())
            rows = valid.parse(table.take(range(0, len(table), -(-len(table) // _ROWS))))
            with trainer.averaged():
                decoded = trainer.model.decode(
                    processor.encode(rows, labels=False), PredictOptions()
                )[0]
            lines = {name: rows.texts(name) for name in processor.inputs}
            for name, problem in trainer.model.problems.items():
                predicted = problem.render(decoded[name], rows, PredictOptions())["prediction"]
                lines[name] = rows.table.texts(problem.column)
                lines[processor.key(name, "prediction")] = list(map(as_text, predicted))
            for cells in zip(*lines.values(), strict=True):
                pairs = (f"{name} {quoted(cell)}" for name, cell in zip(lines, cells, strict=True))
                log.info("  Sample: %s", "  ".join(pairs))
        yield record


def with_tensorboard(records: Iterable[Record], trainer: Trainer, folder: RunFolder) -> Records:
    """Write the scores of the log and of each validation, and now and then histograms."""
    from torch.utils.tensorboard import SummaryWriter

    network, every = trainer.network, trainer.cfg.histogram_every_steps
    activations: dict[str, Tensor] = {}

    def keep(name: str, layer: nn.Module, inputs: Any, output: Any) -> None:
        if every and trainer.step % every == 0 and layer.training and isinstance(output, Value):
            activations[f"activations/{name}"] = output.values.detach()[output.mask]

    def write(group: str, scores: Scores) -> None:
        for name, score in scores.items():
            writer.add_scalar(f"{group}/{name}", score, trainer.step)

    with ExitStack() as stack:
        # Events from after a resumed checkpoint belong to steps that are about to be taken again.
        purged = trainer.step + 1 if trainer.step else None
        earlier = set(folder.events.glob("*"))
        writer = stack.enter_context(SummaryWriter(str(folder.events), purge_step=purged))
        for events in set(folder.events.glob("*")) - earlier:
            folder.manifest.claim(events.relative_to(folder.path).as_posix())
        for name, layer in network.layers.named_children() if every else []:
            stack.enter_context(layer.register_forward_hook(functools.partial(keep, name)))
        for record in records:
            match record:
                case Stepped():
                    write("lr", record.rates)
                    write(
                        "step",
                        {
                            "loss": float(record.loss),
                            "gradient_norm": float(record.gradient_norm or 0),
                        },
                    )
                    if every and record.step % every == 0:
                        weights = {f"parameters/{n}": p for n, p in network.named_weights().items()}
                        for name, values in (activations | weights).items():
                            if len(finite := values[torch.isfinite(values)]):
                                writer.add_histogram(name, finite.detach().float(), record.step)
                case Progressed():
                    write("train", record.train)
                    write("speed", {"examples_per_second": record.examples_per_second})
                case Validated():
                    for group, scores in ({"valid": record.valid} | record.others).items():
                        write(group, scores)
                    writer.flush()
            yield record
