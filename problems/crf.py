"""Inference in a linear-chain CRF: the Viterbi decoder, and forward-backward.

`scores` is `[batch, time, tags]` and `mask` is `[batch, time]`. `moves` is `[tags + 1, tags + 1]`:
the score of going from one tag to another, where the last stands for the edge of the sentence
and -inf forbids a move.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array, Arrays, Columns, Ragged
from learningmachine.data.examples import evaluation_order
from learningmachine.data.rows import Rows, Windows

# While no step's scores differ by more than this, probabilities stay well within float64.
_SAFE_RANGE = 150.0


class Posterior(NamedTuple):
    """The log of the partition function, and its gradients, which are marginals."""

    log_partition: Any  # [batch]
    tags: Any  # [batch, time, tags]
    moves: Any  # [batch, tags + 1, tags + 1]


def viterbi(scores: Array, mask: Array, moves: Array) -> Array:
    """Return the best allowed tags, `[batch, time]`. The tags at padding mean nothing."""
    batch, time, size = scores.shape
    best = np.array(scores.transpose(1, 2, 0), order="C")  # NumPy is quickest along the batch
    best[0] += moves[-1, :-1, None]
    for step in range(1, time):
        best[step] += (best[step - 1][:, None] + moves[:-1, :-1, None]).max(axis=0)
    paths = np.empty((batch, time), dtype=np.int64)
    # A row's last token is followed by the edge, so each row joins the walk back at its own end.
    after, into = np.full(batch, size), moves[:-1].T.copy()
    for step in reversed(range(time)):
        paths[:, step] = (best[step].T + into[after]).argmax(axis=1)
        after = np.where(mask[:, step], paths[:, step], size)
    return paths


def posterior(scores: Any, mask: Any, moves: Any, xp: ModuleType = np) -> Posterior:
    """Run forward-backward on float64 arrays of `xp`, which is NumPy or torch.

    On a CPU, steps are matrix products of scaled probabilities. On a device, and for extreme
    scores, they are sums in log space, which cost more but cannot underflow.
    """
    scores = xp.where(mask[..., None], scores, 0.0)
    is_last = mask & (mask.cumsum(1) == mask.sum(1)[:, None])
    with np.errstate(divide="ignore", under="ignore"):
        if xp is np and np.ptp(scores) + np.ptp(moves[np.isfinite(moves)]) < _SAFE_RANGE:
            log_partition, tags, pairs = _forward_backward_scaled(scores, mask, is_last, moves)
        else:
            log_partition, tags, pairs = _forward_backward_in_logs(scores, mask, moves, xp)
    expected = xp.zeros_like(moves + log_partition[:, None, None])
    expected[:, :-1, :-1] = pairs
    expected[:, -1, :-1] = tags[:, 0]
    expected[:, :-1, -1] = (tags * is_last[..., None]).sum(1)
    return Posterior(log_partition * mask[:, 0], tags, expected)


def _forward_backward_scaled(
    scores: Array, mask: Array, is_last: Array, moves: Array
) -> tuple[Array, Array, Array]:
    """Return the log partition, tag marginals and move marginals, by scaled probabilities."""
    top, top_move, size = scores.max(), moves.max(), scores.shape[2]
    emitted = np.exp(np.ascontiguousarray(scores.swapaxes(0, 1)) - top)
    factors = np.exp(moves - top_move)
    inner, ones = factors[:-1, :-1].copy(), np.ones((size, 1))
    before, sums = np.empty_like(emitted), np.empty((*emitted.shape[:2], 1))
    reached = factors[-1, :-1]
    for here, total, emission in zip(before, sums, emitted, strict=True):
        np.multiply(reached, emission, out=here)
        here /= np.dot(here, ones, out=total)
        reached = here.dot(inner)
    # Each row joins the walk back at its own last token, and holds zeros until then.
    endings, lasts = before @ factors[:-1, -1], is_last.T
    after = (lasts / endings)[..., None] * factors[:-1, -1]
    ahead, backwards = emitted / sums, inner.T.copy()
    for step in range(len(after) - 1, 0, -1):
        ahead[step] *= after[step]
        after[step - 1] += ahead[step].dot(backwards)
    logs = (np.log(sums[..., 0]) + top + top_move) * mask.T + (np.log(endings) + top_move) * lasts
    pairs = (before[:-1].transpose(1, 2, 0) @ ahead[1:].swapaxes(0, 1)) * inner
    return logs.sum(0), (before * after).swapaxes(0, 1), pairs


def _forward_backward_in_logs(
    scores: Any, mask: Any, moves: Any, xp: ModuleType
) -> tuple[Any, Any, Any]:
    """Return the log partition, tag marginals and move marginals, by sums in log space."""

    def logsumexp(logs: Any, axis: int) -> Any:
        top = xp.amax(logs, axis=axis, keepdims=True).clip(min=-1e300)
        return xp.log(xp.exp(logs - top).sum(axis)) + top.squeeze(axis)

    time, inner = scores.shape[1], moves[:-1, :-1]
    forward = [scores[:, 0] + moves[-1, :-1]]
    for step in range(1, time):
        forward.append(logsumexp(forward[-1][:, :, None] + inner, 1) + scores[:, step])
    to_edge = xp.zeros_like(forward[0]) + moves[:-1, -1]
    backward = [to_edge]
    for step in range(time - 1, 0, -1):
        retreated = logsumexp((backward[-1] + scores[:, step])[:, None] + inner, 2)
        backward.append(xp.where(mask[:, step, None], retreated, to_edge))
    before, after = xp.stack(forward, 1), xp.stack(backward[::-1], 1)

    log_partition = logsumexp(before[:, 0] + after[:, 0], 1)
    before = xp.where(mask[..., None], before - log_partition[:, None, None], -np.inf)
    ahead = xp.where(mask[..., None], after + scores, -np.inf)
    pairs = sum(
        xp.exp(before[:, step - 1, :, None] + inner + ahead[:, step, None])
        for step in range(1, time)
    )
    return log_partition, xp.exp(before + after), pairs


@dataclass(frozen=True)
class Lattice:
    """The score of each tag at each token of some rows, and of each move from tag to tag."""

    scores: Ragged
    moves: Array

    def best_tags(self, recall_bias: float) -> Ragged:
        """Return the best allowed tags, with `recall_bias` in favour of all tags but O."""
        scores = self.scores.values.copy()
        scores[:, 0] -= recall_bias
        decode = functools.partial(viterbi, moves=self.moves)
        tags = np.empty(len(scores), dtype=np.int64)
        return _infer_in_batches(self.scores.with_values(scores), decode, tags)

    def marginals(self) -> Ragged:
        """Return the probability of each tag at each token."""
        moves = self.moves.astype(np.float64)

        def infer(scores: Array, mask: Array) -> Array:
            return posterior(scores.astype(np.float64), mask, moves).tags

        return _infer_in_batches(self.scores, infer, np.empty_like(self.scores.values))

    def confidences(self, tags: Ragged) -> Ragged:
        """Return the marginal probability of the given tag at each token."""
        return tags.with_values(self.marginals().values[np.arange(len(tags.values)), tags.values])


def collect_scores(outputs: Arrays) -> Columns:
    """Return a batch's tag scores without their padding, and the move scores."""
    # The moves are a weight of the head, so the batch's first example carries them for all.
    moves, lengths = outputs["moves"], outputs["mask"].sum(axis=1)
    return {
        "scores": Ragged.from_padded(outputs["scores"], lengths),
        "moves": Ragged.from_lengths(moves[None], np.arange(len(lengths)) == 0),
    }


def lattice_of(columns: Columns, rows: Rows, windows: Windows, name: str) -> Lattice:
    """Build the rows' lattice from the `collect_scores` of each window of the input `name`."""
    scores = _stitch_windows(columns["scores"], rows.lengths(name), windows, name)
    return Lattice(scores, columns["moves"].values[0])


def _stitch_windows(scores: Ragged, lengths: Array, windows: Windows, name: str) -> Ragged:
    """Give each token the scores from the window in which it is furthest from an edge."""
    if len(windows) == len(lengths):
        return scores
    merged = Ragged.from_lengths(scores.values, lengths)
    owners, positions = scores.owners, scores.positions
    tokens = merged.offsets[windows.rows[owners]] + windows.starts[name][owners] + positions
    context = np.minimum(positions, scores.lengths[owners] - 1 - positions)
    order = np.lexsort((-context, tokens))
    _, best = np.unique(tokens[order], return_index=True)
    return merged.with_values(scores.values[order[best]])


def _infer_in_batches(
    scores: Ragged, infer: Callable[[Array, Array], Array], values: Array
) -> Ragged:
    """Fill `values` with `infer(scores, mask)` for each token, in batches of similar length."""
    lengths = scores.lengths
    for rows in evaluation_order(lengths):
        steps = np.arange(max(1, lengths[rows].max()))
        mask = steps < lengths[rows, None]
        places = (scores.offsets[rows, None] + steps)[mask]
        padded = np.zeros((*mask.shape, scores.values.shape[1]), scores.values.dtype)
        padded[mask] = scores.values[places]
        values[places] = infer(padded, mask)[mask]
    return scores.with_values(values)
