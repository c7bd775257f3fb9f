"""What the fitters share that take no gradient steps, and the one that only indexes."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from learningmachine.data.arrays import Arrays
from learningmachine.dataset.dataset import Prepared, Setup, set_up
from learningmachine.errors import counted
from learningmachine.fitters.callbacks import (
    Callback,
    Run,
    Validated,
    callbacks_of,
    peak_memory,
    with_callbacks,
)
from learningmachine.fitters.fit import Fit
from learningmachine.model.linear import LinearPredictor
from learningmachine.model.model import Model
from learningmachine.model.plan import Plan
from learningmachine.model.retrieval_index import indexed
from learningmachine.model.scores import (
    Predictions,
    Scores,
    calibrate,
    describe_scores,
    provisional,
    score,
)
from learningmachine.storage.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclass
class OnePassFitter:
    """Its run has one validation, and no checkpoint."""

    folder: RunFolder
    callbacks: Sequence[Callback]

    def set_up(self, plan: Plan) -> Setup:
        """Check all that needs no row."""
        self.setup = set_up(plan)
        return self.setup

    def begin(self) -> None:
        """Start the clock."""
        self._began = time.perf_counter()
        if template := self.setup.plan.config.template:
            log.info("The model is a template, which `zoo show %s` prints.", template)

    def end(
        self,
        model: Model,
        valid: Predictions,
        data: Prepared,
        store: Callable[[], None],
        *,
        done: str,
        rows: str = "valid",
        steps: int = 0,
    ) -> dict[str, Any]:
        """Score and `store` a model under the callbacks, and return its metrics."""
        scores: Scores = {}
        if valid.chunks:
            scores = provisional(score(valid, model.calibration, keep_nan=False))
        seconds = time.perf_counter() - self._began
        monitor = {
            name: provisional(score(model.predictions(own), model.calibration, keep_nan=False))
            for name, own in data.monitored.items()
        }
        record = Validated(
            epoch=1,
            step=steps,
            lr=0.0,
            seconds=seconds,
            train={},
            valid=scores,
            best=True,
            examples_per_second=len(data.train.sizes) / seconds,
            peak_memory_gb=peak_memory(),
            peak_gpu_memory_gb=None,
            monitor=monitor or None,
            test=None,
        )
        log.info(
            "%s  %.1f s%s", done, seconds, f"  {rows} {describe_scores(scores)}" * bool(scores)
        )
        for name, own in record.others.items():
            log.info("  %s: %s", name, describe_scores(own))
        self.folder.start(None, data.entries)
        run = Run(self.folder.path, None, lambda: None, record.epoch, record.step)
        callbacks = [*callbacks_of(model.config.training), *self.callbacks]
        for _ in with_callbacks([record], callbacks, run):
            store()
            self.folder.write_history([record.as_line()])
            self.folder.trained()
        metrics = {"best_epoch": record.epoch, "best_step": record.step, "valid": scores}
        return metrics | ({"monitor": monitor} if monitor else {})


class IndexFitter(OnePassFitter):
    """For retrieval that learns no weights. Any pairs weigh its two scores, and score it."""

    def fit(self, data: Prepared) -> Fit:
        """Index, calibrate and store a model."""
        self.begin()
        model, weights, outline = untrained(self.setup, data)
        model = indexed(model)
        valid = model.predictions(data.valid).kept()
        model = replace(model, calibration=calibrate(valid))
        (problem,) = model.processor.states["targets"].values()
        done = f"Indexed {counted(len(problem['candidates']['texts']), 'candidate')}"
        metrics = self.end(
            model, valid, data, lambda: self.folder.write_model(model, weights), done=done
        )
        return Fit(model, metrics, valid, [outline], self.folder.model)


def untrained(setup: Setup, data: Prepared) -> tuple[Model, Arrays, list[dict[str, Any]]]:
    """A retrieval model as it starts, with its weights and its layers."""
    plan, processor = setup.plan, data.processor
    if not plan.nodes:
        return Model(plan.config, processor, LinearPredictor(plan, processor, {})), {}, []
    from learningmachine.fitters.gradient.fitter import initial_network
    from learningmachine.network.predictor import TorchPredictor, devices_of  # these need torch
    from learningmachine.network.weights import weights_of

    network = initial_network(setup, data).to(devices_of(plan.config, 1)[0])
    model = Model(plan.config, processor, TorchPredictor(network))
    return model, weights_of(network), network.outline
