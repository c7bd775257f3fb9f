"""Show a fitter's events in the log and in a progress bar."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager

from learningmachine.console import SHOWN_IN_THE_BAR, progress_bar
from learningmachine.dataset.dataset import Dataset
from learningmachine.events import Event, Iterated, Listener, Progressed, Stepped, Validated
from learningmachine.fitters.fit import AGREEMENT
from learningmachine.model.scores import describe_scores

log = logging.getLogger(__name__)


@contextmanager
def show_progress(dataset: Dataset) -> Iterator[Listener]:
    """Yield a listener that logs each validation, and on a terminal moves a bar."""
    rows = "valid" if dataset.holds_out else "on the training rows"
    if dataset.plan.config.validates_by_agreement and dataset.holds_out:
        rows = AGREEMENT

    def show(event: Event) -> None:
        match event:
            case Stepped():
                if event.batch == 1 or not bar.total:
                    bar.set_description(f"epoch {event.epoch}", refresh=False)
                    bar.reset(total=event.batches)
                bar.update(event.batch - bar.n)
            case Iterated():
                bar.set_description("solving", refresh=False)
                bar.update()
            case Progressed():
                known = {key: value for key, value in event.train.items() if not math.isnan(value)}
                text = f"lr {event.lr:.3g}  {describe_scores(known)}"
                bar.set_postfix_str(text, refresh=False)
                log.info(
                    "  epoch %d  step %d  %.0f examples/s  %s",
                    *(event.epoch, event.step, event.examples_per_second, text),
                    extra={SHOWN_IN_THE_BAR: not bar.disable},
                )
            case Validated():
                if event.train:  # a fitter that has no epochs logs its own line
                    log.info(
                        "Epoch %d  step %d  %.0f s  train loss %.4f  %s %s%s",
                        *(event.epoch, event.step, event.seconds, event.train["loss"]),
                        *(rows, describe_scores(event.valid), "  (best)" if event.best else ""),
                    )
                for name, scores in event.others.items():
                    log.info("  %s: %s", name, describe_scores(scores))

    with progress_bar(unit="step", dynamic_ncols=True) as bar:
        yield show
