"""Inference over a chain of tags, written once for training and for prediction.

`scores` is `[batch, time, tags]` and `mask` is `[batch, time]`. `moves` is `[tags + 1, tags + 1]`:
the score of going from one tag to another, where the last stands for the edge of the sentence
and -inf forbids a move.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.ragged import Array

# While no step's scores differ by more than this, probabilities stay well within float64.
_SAFE_RANGE = 150.0


class Posterior(NamedTuple):
    """The log of the partition function, and its gradients, which are marginals."""

    log_partition: Any  # [batch]
    tags: Any  # [batch, time, tags]
    moves: Any  # [batch, tags + 1, tags + 1]


def best_paths(scores: Array, mask: Array, moves: Array) -> Array:
    """Viterbi: the best allowed tags, `[batch, time]`. Those at padding mean nothing."""
    batch, time, size = scores.shape
    into = np.ascontiguousarray(moves[:-1, :-1].T)
    best = np.empty((time, batch, size), dtype=scores.dtype)
    best[0] = scores[:, 0] + moves[-1, :-1]
    for step in range(1, time):
        best[step] = (best[step - 1][:, None] + into).max(axis=2) + scores[:, step]
    paths = np.empty((batch, time), dtype=np.int64)
    # A row's last token is followed by the edge, so each row joins the walk back at its own end.
    after = np.full(batch, size)
    for step in reversed(range(time)):
        paths[:, step] = (best[step] + moves.T[after, :-1]).argmax(axis=1)
        after = np.where(mask[:, step], paths[:, step], size)
    return paths


def posterior(scores: Any, mask: Any, moves: Any, xp: ModuleType = np) -> Posterior:
    """Forward-backward on float64 arrays of `xp`, which is NumPy or torch.

    On a CPU, steps are matrix products of scaled probabilities. On a device, and for extreme
    scores, they are sums in log space, which cost more but cannot underflow.
    """
    scores = xp.where(mask[..., None], scores, 0.0)
    arithmetic = _Scaled if xp is np and _is_tame(scores, moves) else _InLogs
    with np.errstate(divide="ignore", under="ignore"):
        return _forward_backward(scores, mask, moves, arithmetic(moves[:-1, :-1], xp), xp)


def _is_tame(scores: Array, moves: Array) -> bool:
    return bool(np.ptp(scores) + np.ptp(moves[np.isfinite(moves)]) < _SAFE_RANGE)


def _forward_backward(
    scores: Any, mask: Any, moves: Any, chain: "_InLogs", xp: ModuleType
) -> Posterior:
    time = scores.shape[1]
    forward = [scores[:, 0] + moves[-1, :-1]]
    for step in range(1, time):
        forward.append(chain.advance(forward[-1]) + scores[:, step])
    to_edge = xp.zeros_like(forward[0]) + moves[:-1, -1]
    backward = [to_edge]
    for step in range(time - 1, 0, -1):
        retreated = chain.retreat(backward[-1] + scores[:, step])
        backward.append(xp.where(mask[:, step, None], retreated, to_edge))
    before, after = xp.stack(forward, 1), xp.stack(backward[::-1], 1)

    log_partition = chain.total(before[:, 0] + after[:, 0], 1)
    before = xp.where(mask[..., None], before - log_partition[:, None, None], -np.inf)
    tags = xp.exp(before + after)

    ahead = xp.where(mask[:, 1:, None], (after + scores)[:, 1:], -np.inf)
    is_last = mask.cumsum(1) == mask.sum(1)[:, None]
    expected = xp.zeros_like(moves + log_partition[:, None, None])
    expected[:, :-1, :-1] = chain.pairs(before[:, :-1], ahead)
    expected[:, -1, :-1] = tags[:, 0]
    expected[:, :-1, -1] = (tags * is_last[..., None]).sum(1)
    return Posterior(log_partition * mask[:, 0], tags, expected)


class _InLogs:
    """The sums of the recurrence, over log-probabilities."""

    def __init__(self, moves: Any, xp: ModuleType) -> None:
        self.moves, self.xp = moves, xp

    def shifted(self, logs: Any, axis: int) -> tuple[Any, Any]:
        """Probabilities of which the largest is 1, and the log of the factor taken out."""
        top = self.xp.amax(logs, axis=axis, keepdims=True).clip(min=-1e300)
        return self.xp.exp(logs - top), top

    def total(self, logs: Any, axis: int) -> Any:
        powers, top = self.shifted(logs, axis)
        return self.xp.log(powers.sum(axis)) + top.squeeze(axis)

    def advance(self, logs: Any) -> Any:
        return self.total(logs[:, :, None] + self.moves, 1)

    def retreat(self, logs: Any) -> Any:
        return self.total(logs[:, None, :] + self.moves, 2)

    def pairs(self, before: Any, ahead: Any) -> Any:
        """The expected number of each move in each row."""
        return sum(
            self.xp.exp(before[:, step, :, None] + self.moves + ahead[:, step, None, :])
            for step in range(before.shape[1])
        )


class _Scaled(_InLogs):
    """The same sums as matrix products."""

    def __init__(self, moves: Array, xp: ModuleType) -> None:
        super().__init__(moves, xp)
        self._top = moves.max()
        self._factors = np.exp(moves - self._top)

    def advance(self, logs: Any) -> Any:
        return self._through(logs, self._factors)

    def retreat(self, logs: Any) -> Any:
        return self._through(logs, self._factors.T)

    def pairs(self, before: Any, ahead: Any) -> Any:
        right, top = self.shifted(ahead, 2)
        left = np.exp(before + top + self._top)
        return (left.swapaxes(1, 2) @ right) * self._factors

    def _through(self, logs: Array, factors: Array) -> Any:
        top = logs.max(axis=1, keepdims=True)
        return np.log(np.exp(logs - top) @ factors) + (top + self._top)
