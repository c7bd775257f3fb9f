"""Which of the trained candidates make the model: one, or a greedy blend."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.fitters.fit import Fit
from learningmachine.model.blend import labels_of
from learningmachine.problems.capabilities import Blendable

Weights = dict[str, float]

_MOST_MEMBERS, _ROUNDS, _MOST_ROWS = 4, 5, 6000
_LEAST_GAIN = 0.005  # of the loss


def choose(ranked: Mapping[str, Fit], own: Weights, allows: Callable[[Weights], bool]) -> Weights:
    """The best candidate, unless a blend is better beyond noise.

    Blends are compared by their loss on each validation row, which chance moves far less than it
    moves a score.

    Args:
        ranked: The candidates, from the best score on.
        own: The model that the config gives by itself. It stays unless it is beaten beyond noise.
        allows: Whether some members together keep to the limits.
    """
    name, best = next(iter(ranked.items()))
    chosen: Weights = {name: 1}
    if not all(isinstance(problem, Blendable) for problem in best.model.problems.values()):
        return chosen
    fits = {n: fit for n, fit in ranked.items() if labels_of(fit.model) == labels_of(best.model)}
    losses = _losses_of(fits)
    blend = _greedy(list(fits)[:_MOST_MEMBERS], lambda weights: losses(weights).sum(), allows)
    for member in sorted(blend, key=blend.__getitem__):  # each must earn its size and its time
        without = {other: weight for other, weight in blend.items() if other != member}
        if without and not _beats(losses(blend), losses(without)):
            blend = without
    if _beats(losses(blend), losses(chosen)):
        chosen = blend
    if own and own.keys() <= fits.keys() and allows(own):
        # The challenger is the luckiest of many, and so must clear a higher bar.
        return chosen if _beats(losses(chosen), losses(own), errors=2) else own
    return chosen


def _greedy(
    names: list[str], loss: Callable[[Weights], float], allows: Callable[[Weights], bool]
) -> Weights:
    """Ensemble selection with replacement: add what helps most, and keep the best round."""
    rounds: list[Weights] = [{}]
    for _ in range(_ROUNDS if names[1:] else 1):
        last = rounds[-1]
        grown = [last | {name: last.get(name, 0) + 1} for name in names]
        rounds.append(min((own for own in grown if len(own) == 1 or allows(own)), key=loss))
    return min(rounds[1:], key=loss)


def _beats(losses: Array, others: Array, errors: int = 1) -> bool:
    """By so many standard errors of the paired differences, and by enough to matter."""
    gains = others - losses
    noise = gains.std(ddof=1) / math.sqrt(len(gains)) if gains[1:].size else math.inf
    return bool(gains.sum() > max(errors * noise * len(gains), _LEAST_GAIN * others.sum()))


def _losses_of(fits: Mapping[str, Fit]) -> Callable[[Weights], Array]:
    """Those of the first target, for any weights. Of many chunks of rows, some will do."""
    first = next(iter(fits.values()))
    target, problem = next(iter(first.model.problems.items()))
    assert isinstance(problem, Blendable)
    every = max(
        1, len(next(iter(first.valid.chunks)).rows()) * len(list(first.valid.chunks)) // _MOST_ROWS
    )
    gold = [chunk.gold[target] for chunk in list(first.valid.chunks)[::every]]
    answers = {
        name: [
            own.as_calibrated(chunk.decoded[target]) for chunk in list(fit.valid.chunks)[::every]
        ]
        for name, fit in fits.items()
        if isinstance(own := fit.model.problems[target], Blendable)
    }

    @functools.cache
    def of_shares(names: tuple[str, ...], shares: tuple[float, ...]) -> Array:
        chunks = zip(gold, *map(answers.__getitem__, names), strict=True)
        return np.concatenate(
            [
                problem.calibrated_losses(right, problem.pooled(own, shares))
                for right, *own in chunks
            ]
        )

    def losses(weights: Weights) -> Array:
        names = tuple(sorted(weights))
        return of_shares(names, tuple(weights[name] / sum(weights.values()) for name in names))

    return losses
