"""The fitter for retrieval that learns no weights, and only indexes its candidates."""

import time
from dataclasses import replace

from learningmachine.dataset.dataset import Dataset
from learningmachine.errors import counted
from learningmachine.events import Listener, Started
from learningmachine.fitters.fit import Fit, Outline, ValidatedOn
from learningmachine.fitters.fitter import Estimate, validate_once
from learningmachine.model.calibration import calibrate
from learningmachine.model.linear import LinearPredictor
from learningmachine.model.model import Model
from learningmachine.model.retrieval_index import build_index, retrieval_of, seconds_to_index


class IndexFitter:
    """Indexes the candidates. Labelled pairs, if any, calibrate and validate the ranking."""

    def fit(self, dataset: Dataset, events: Listener) -> Fit:
        began = time.perf_counter()
        events(Started())
        model, outline = _untrained_model(dataset)
        model = build_index(model)
        valid = model.predictions(dataset.valid).kept()
        model = replace(model, calibration=calibrate(valid))
        problem = retrieval_of(model.processor)
        assert problem
        summary = f"Indexed {counted(len(problem.candidates), 'candidate')}"
        held_out = ValidatedOn.HELD_OUT
        return validate_once(
            model, valid, held_out, outline, dataset, events, summary=summary, began=began
        )

    def estimate(self, dataset: Dataset) -> Estimate:
        model, outline = _untrained_model(dataset)
        return Estimate(outline, seconds_to_index(model))


def _untrained_model(dataset: Dataset) -> tuple[Model, Outline]:
    """Return a retrieval model with its initial weights, and its layers."""
    plan, processor = dataset.plan, dataset.processor
    if not plan.nodes:
        return Model(plan.config, processor, LinearPredictor(plan, processor, {})), []
    from learningmachine.fitters.gradient.initialization import initial_network  # these need torch
    from learningmachine.network.predictor import TorchPredictor

    network = initial_network(dataset)
    return Model(plan.config, processor, TorchPredictor(network)), network.outline
