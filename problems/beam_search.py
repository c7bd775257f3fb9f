"""Beam search, of which greedy search is the case of one beam."""

from typing import TypeVar

import numpy as np

from learningmachine.data.arrays import Array, Arrays, Ragged
from learningmachine.data.text.vocabulary import PADDING, UNKNOWN
from learningmachine.problems.capabilities import Step

Part = TypeVar("Part")

EDGE = PADDING
"""The token that is read before a sequence's first, and written after its last."""

_STATE = "state."


def mark_initial_state(state: dict[str, Part]) -> dict[str, Part]:
    """Prefix the keys of a head's outputs, to mark them as the search's initial state."""
    return {_STATE + key: part for key, part in state.items()}


def initial_state_in(outputs: dict[str, Part]) -> dict[str, Part]:
    """Return the search's initial state from a head's outputs. Empty if it does not generate."""
    return {k.removeprefix(_STATE): part for k, part in outputs.items() if k.startswith(_STATE)}


def beam_search(
    state: Arrays, step: Step, limits: Array, beam_size: int, length_penalty: float
) -> tuple[Ragged, Array]:
    """Return the best sequence of each example, and its log-probability.

    Every array of `state` has a row for each example. `step` takes them and each row's last
    `token`, and gives the `log_probabilities` of the next one beside the arrays that it changed.
    Sequences compete by their log-probability over their length to the `length_penalty`.
    """
    sequences: list[list[int]] = [[] for _ in limits]
    best_scores, best_merits = np.full(len(limits), -np.inf), np.full(len(limits), -np.inf)
    examples = np.arange(len(limits))  # those that are still searched
    scores = np.zeros((len(limits), 1))  # [examples, beams]
    tokens = np.full((len(limits), 1, 1), EDGE)  # [examples, beams, time]
    while len(examples):
        count, beams, length = tokens.shape
        changed = step(state | {"token": tokens[..., -1].ravel()})
        totals = scores[..., None] + changed.pop("log_probabilities").reshape(count, beams, -1)
        totals[..., UNKNOWN] = -np.inf
        totals[limits[examples] < length, :, EDGE + 1 :] = -np.inf
        vocabulary_size, totals = totals.shape[2], totals.reshape(count, -1)
        kept = min(beam_size, totals.shape[1])
        picks = np.argpartition(-totals, kept - 1, axis=1)[:, :kept]
        scores = np.take_along_axis(totals, picks, 1)
        parents, latest = np.divmod(picks, vocabulary_size)
        tokens = np.concatenate([tokens[np.arange(count)[:, None], parents], latest[..., None]], 2)

        for row, beam in np.argwhere(latest == EDGE).tolist():
            example, merit = examples[row], scores[row, beam] / length**length_penalty
            if merit > best_merits[example]:
                best_merits[example], best_scores[example] = merit, scores[row, beam]
                sequences[example] = tokens[row, beam, 1:-1].tolist()
        scores[latest == EDGE] = -np.inf
        # A log-probability only falls, so this is the most that a beam can still reach.
        reachable = scores.max(axis=1) / (limits[examples] + 1) ** length_penalty
        alive = reachable > best_merits[examples]
        rows = (parents + np.arange(count)[:, None] * beams)[alive].ravel()
        unmoved = alive.all() and kept == beams  # the beams of an example share what never changes
        state = {
            key: array if unmoved and key not in changed else array[rows]
            for key, array in (state | changed).items()
        }
        examples, scores, tokens = examples[alive], scores[alive], tokens[alive]
    return Ragged.from_lists(sequences), best_scores
