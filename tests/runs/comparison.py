"""Short runs, and what they leave."""

import numpy as np
import torch

from learningmachine import Callback, LearningMachine
from tests.support import checkpoints, plain_config, weights

SGD = {"name": "SGD", "lr": 0.5}


class Spy(Callback):
    """Notes the rate, loss and weights at the start and after each step."""

    def __init__(self):
        self.rates, self.losses, self.weights = [], [], []

    def on_start(self, run):
        named = run.network.named_parameters()
        self.weights.append({n.removeprefix("layers."): p.detach().clone() for n, p in named})

    def on_batch(self, run):
        self.rates.append(run.lr)
        self.losses.append(run.loss)
        self.on_start(run)

    def change(self, step=1, prefix=""):
        """How a step moved the weights whose names start so."""
        before, after = self.weights[step - 1 : step + 1]
        return torch.cat([(after[n] - before[n]).flatten() for n in before if n.startswith(prefix)])


def watched(config=None, **training):
    spy = Spy()
    LearningMachine(config or plain_config(**training)).train(force=True, callbacks=[spy])
    return spy


def after(scores, stopping):
    """Early stopping, once it has seen a validation with each of these scores."""
    for step, valid in enumerate(scores):
        line = {"step": step, "valid": valid, "best": stopping.is_new_best(valid)}
        stopping.set_history([*stopping.history, line])
    return stopping


def last_weights(folder="run"):
    return weights(checkpoints(folder)[-1])


def assert_close(ours, expected, tolerance=2e-5):
    assert ours.keys() == expected.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], expected[name], atol=tolerance, err_msg=name)
