"""Registering a layer enrols it here."""

from pathlib import Path

import numpy as np
import pytest
import torch

from learningmachine.config.loader import load_config
from learningmachine.layers.value import Value
from learningmachine.model.corpus import read_labelled
from learningmachine.model.model import Model
from learningmachine.model.plan import plan_of
from learningmachine.model.processor import Processor
from learningmachine.network.network import Network, check_shapes, to_tensors
from learningmachine.network.predictor import TorchPredictor
from learningmachine.network.weights import weights_of
from learningmachine.problems.problem import PredictOptions
from learningmachine.storage.model_folder import load_model, save_model
from tests.layers import cases

ROWS = [
    dict(zip(cases.COLUMNS, row, strict=True)) for row in zip(*cases.COLUMNS.values(), strict=True)
]
CASES = list(cases.cases())


class Built:
    def __init__(self, case):
        config = load_config({"data": {}, **cases.config_of(*case)})
        unfitted = Processor.unfitted(plan := plan_of(config))
        plan = check_shapes(plan, unfitted)
        (rows,) = read_labelled(ROWS, config.data, unfitted)
        self.processor = unfitted.fit([rows])
        torch.manual_seed(0)
        self.network = Network(plan, self.processor)
        self.model = Model(plan.config, self.processor, TorchPredictor(self.network))
        self.examples = self.processor.encode(rows, labels=True).examples

    def losses(self, rows=(0, 1, 2, 3, 4)):
        batch = self.examples.batch(np.array(rows))
        tensors = (to_tensors(part, torch.device("cpu")) for part in (batch.inputs, batch.labels))
        return self.network(*tensors)["target"]["loss"]

    def on_each_value(self, hook):
        for layer in self.network.layers.children():
            if hasattr(layer, "output"):
                layer.register_forward_hook(lambda layer, _, value: hook(layer, value))


@pytest.fixture(params=CASES, ids=lambda case: f"{case[0]}-{'+'.join(case[1])}-{case[2]}")
def built(request):
    return Built(request.param)


def test_shapes_are_as_declared_and_every_weight_gets_a_gradient(built):
    def check(layer, value):
        assert value.values.shape == (*value.mask.shape, layer.output.width)
        assert value.mask.dim() == 1 + len(layer.output.axes)

    built.on_each_value(check)
    built.losses().sum().backward()
    for name, parameter in built.network.named_parameters():
        assert parameter.grad is not None, name
        assert parameter.grad.isfinite().all(), name


def test_padding_and_other_rows_change_nothing(built):
    def with_noise(layer, value):
        noise = 50 * torch.randn_like(value.values)
        return Value(torch.where(value.mask[..., None], value.values, noise), value.padding_mask)

    built.network.eval()
    alone = torch.cat([built.losses([row]) for row in range(len(ROWS))])
    torch.testing.assert_close(built.losses(), alone, atol=1e-4, rtol=1e-4)
    built.on_each_value(with_noise)
    torch.testing.assert_close(built.losses(), alone, atol=1e-4, rtol=1e-4)


def test_a_saved_model_predicts_the_same(built):
    def predictions(model):
        return next(model.predict(ROWS, model.config.data, PredictOptions())).columns

    built.losses()  # moves running means, which must be saved too
    save_model(Path("model"), built.model, weights_of(built.network))
    assert predictions(load_model(Path("model"))) == predictions(built.model)
