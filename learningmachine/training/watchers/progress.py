"""Show the loop's records: as a bar on a terminal, and as lines in the log."""

import logging
from collections.abc import Iterable

from tqdm import tqdm

from learningmachine.console import SHOWN_IN_THE_BAR
from learningmachine.pipeline.scores import describe_scores
from learningmachine.training.records import Progressed, Record, Records, Stepped, Validated

log = logging.getLogger(__name__)


def with_progress(records: Iterable[Record]) -> Records:
    """Pass records on, once each is shown."""
    with tqdm(unit="step", leave=False, disable=None, dynamic_ncols=True) as bar:
        for record in records:
            match record:
                case Stepped():
                    if record.batch == 1 or not bar.total:
                        bar.set_description(f"epoch {record.epoch}", refresh=False)
                        bar.reset(total=record.batches)
                    bar.update(record.batch - bar.n)
                case Progressed():
                    text = f"lr {record.lr:.3g}  {describe_scores(record.train)}"
                    bar.set_postfix_str(text, refresh=False)
                    log.info(
                        "  epoch %d  step %d  %.0f examples/s  %s",
                        *(record.epoch, record.step, record.examples_per_second, text),
                        extra={SHOWN_IN_THE_BAR: not bar.disable},
                    )
                case Validated():
                    log.info(
                        "Epoch %d  step %d  %.0f s  train loss %.4f  valid %s%s",
                        *(record.epoch, record.step, record.seconds, record.train["loss"]),
                        describe_scores(record.valid),
                        "  (best)" if record.best else "",
                    )
                    for name, scores in record.others.items():
                        log.info("  %s: %s", name, describe_scores(scores))
            yield record
