"""Calibrate the probabilities of classes: by a temperature, and by a shift for each class."""

from collections.abc import Sequence

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.problems.labels import logarithm, softmax

_TEMPERATURES: list[float] = np.exp(np.linspace(-2, 2, 81)).round(3).tolist()
_SCORES_TO_CALIBRATE_ON = 200_000
_SHIFT_PRIOR = 0.5  # the penalty on a squared shift, which keeps it small where rows are few


def calibrated_logits(
    probabilities: Array, temperature: float, shifts: Sequence[float] | None = None
) -> Array:
    """Return scores whose softmax is the calibrated probabilities."""
    logits = logarithm(probabilities) / temperature
    return logits + np.array(shifts, logits.dtype) if shifts else logits


def log_losses(gold: Array, probabilities: Array) -> Array:
    """Return the log loss of each row."""
    return -logarithm(probabilities[np.arange(len(gold)), gold])


def best_temperature(gold: Array, probabilities: Array) -> float:
    """Return the temperature at which the gold labels are likeliest."""
    step = max(1, probabilities.size // _SCORES_TO_CALIBRATE_ON)
    gold, probabilities = gold[::step], probabilities[::step]

    def cost(temperature: float) -> float:
        losses = log_losses(gold, softmax(calibrated_logits(probabilities, temperature)))
        # The prior keeps it finite where every row is right, and near 1 where rows are few.
        return float(np.log(temperature) ** 2 + losses.sum())

    return min(_TEMPERATURES, key=cost)


def best_temperature_and_shifts(gold: Array, probabilities: Array) -> tuple[float, list[float]]:
    """Return the temperature and each class's shift under which the gold labels are likeliest.

    For two classes this is Platt scaling.
    """
    from scipy.optimize import minimize  # slow to import

    step = max(1, probabilities.size // (10 * _SCORES_TO_CALIBRATE_ON))
    gold, logs = gold[::step], logarithm(probabilities[::step]).astype(float)

    def cost_and_gradient(parameters: Array) -> tuple[float, Array]:
        log_temperature, shifts = parameters[0], parameters[1:]
        scaled = logs / np.exp(log_temperature)
        errors = softmax(scaled + shifts)
        cost = log_losses(gold, errors).sum() + log_temperature**2 + _SHIFT_PRIOR * shifts @ shifts
        errors[np.arange(len(gold)), gold] -= 1
        of_temperature = 2 * log_temperature - (errors * scaled).sum()
        return cost, np.append(of_temperature, errors.sum(axis=0) + 2 * _SHIFT_PRIOR * shifts)

    start = np.zeros(1 + logs.shape[1])
    bounds = [(-3, 3), *[(-20, 20)] * logs.shape[1]]
    best = minimize(cost_and_gradient, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return round(float(np.exp(best[0])), 3), best[1:].round(3).tolist()
