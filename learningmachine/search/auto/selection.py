"""Choose the model among the trained candidates: a single one, or a greedy blend."""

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


def choose(
    ranked: Mapping[str, Fit], default: Weights, allows: Callable[[Weights], bool]
) -> Weights:
    """Return the winner's weights: the best candidate, unless a blend is better beyond noise.

    Blends are compared by their loss on each validation row, which chance moves far less than it
    moves a score.

    Args:
        ranked: The candidates, from the best score on.
        default: The config's model without `auto`. It stays unless it is beaten beyond noise.
        allows: Whether some members together keep to the limits.
    """
    name, best = next(iter(ranked.items()))
    chosen: Weights = {name: 1}
    if not all(isinstance(problem, Blendable) for problem in best.model.problems.values()):
        return chosen
    fits = {n: fit for n, fit in ranked.items() if labels_of(fit.model) == labels_of(best.model)}
    losses = _blend_losses(fits)
    blend = _greedy_blend(list(fits)[:_MOST_MEMBERS], lambda weights: losses(weights).sum(), allows)
    for member in sorted(blend, key=blend.__getitem__):  # each must earn its size and its time
        without = {other: weight for other, weight in blend.items() if other != member}
        if without and not _beats(losses(blend), losses(without)):
            blend = without
    if _beats(losses(blend), losses(chosen)):
        chosen = blend
    if default and default.keys() <= fits.keys() and allows(default):
        # The challenger is the luckiest of many, and so must clear a higher bar.
        return chosen if _beats(losses(chosen), losses(default), errors=2) else default
    return chosen


def _greedy_blend(
    names: list[str], loss: Callable[[Weights], float], allows: Callable[[Weights], bool]
) -> Weights:
    """Ensemble selection with replacement: add what helps most, and keep the best round."""
    rounds: list[Weights] = [{}]
    for _ in range(_ROUNDS if len(names) > 1 else 1):
        last = rounds[-1]
        grown = [last | {name: last.get(name, 0) + 1} for name in names]
        rounds.append(min((blend for blend in grown if len(blend) == 1 or allows(blend)), key=loss))
    return min(rounds[1:], key=loss)


def _beats(losses: Array, others: Array, errors: int = 1) -> bool:
    """Return whether `losses` are lower by `errors` standard errors, and by enough to matter."""
    gains = others - losses
    noise = gains.std(ddof=1) / math.sqrt(len(gains)) if len(gains) > 1 else math.inf
    return bool(gains.sum() > max(errors * noise * len(gains), _LEAST_GAIN * others.sum()))


def _blend_losses(fits: Mapping[str, Fit]) -> Callable[[Weights], Array]:
    """Return a function from a blend's weights to each row's loss on the first target."""
    first = next(iter(fits.values()))
    target, problem = next(iter(first.model.problems.items()))
    assert isinstance(problem, Blendable)
    all_chunks = list(first.valid.chunks)
    every = max(1, len(all_chunks[0].rows()) * len(all_chunks) // _MOST_ROWS)  # a sample will do
    gold = [chunk.gold[target] for chunk in all_chunks[::every]]
    answers = {
        name: [
            blendable.as_calibrated(chunk.decoded[target])
            for chunk in list(fit.valid.chunks)[::every]
        ]
        for name, fit in fits.items()
        if isinstance(blendable := fit.model.problems[target], Blendable)
    }

    @functools.cache
    def of_shares(names: tuple[str, ...], shares: tuple[float, ...]) -> Array:
        chunks = zip(*(answers[name] for name in names), strict=True)
        pooled = [problem.pooled(list(decoded), shares) for decoded in chunks]
        return np.concatenate(list(map(problem.calibrated_losses, gold, pooled)))

    def losses(weights: Weights) -> Array:
        names = tuple(sorted(weights))
        return of_shares(names, tuple(weights[name] / sum(weights.values()) for name in names))

    return losses
