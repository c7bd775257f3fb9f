"""Write events for TensorBoard."""

import functools
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from learningmachine.layers.value import Value
from learningmachine.pipeline.scores import Scores
from learningmachine.storage.run_folder import RunFolder
from learningmachine.training.records import Progressed, Record, Records, Stepped, Validated
from learningmachine.training.trainer import Trainer


def with_tensorboard(records: Iterable[Record], trainer: Trainer, folder: RunFolder) -> Records:
    """Write the scores of the log and of each validation, and now and then histograms."""
    from torch.utils.tensorboard import SummaryWriter

    network, every = trainer.learner.network, trainer.settings.histogram_every_steps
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
