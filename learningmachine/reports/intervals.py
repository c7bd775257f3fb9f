"""How far scores would move on other rows like these."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from learningmachine.data.arrays.ragged import Array
from learningmachine.problems.metrics.metric import Scoreboard
from learningmachine.problems.problem import Outcome

_BLOCKS, _DRAWS = 50, 200
_FEWEST_ROWS = 20  # fewer would give an interval that claims too much
_TAILS = (2.5, 97.5)


def margins(outcomes: list[Outcome], board: Callable[[], Scoreboard]) -> dict[str, list[float]]:
    """For each metric, how far its 95% bootstrap interval reaches below and above the score.

    Rows are dealt into blocks, and blocks are drawn, so that each row is counted only once.
    """
    if sum(len(outcome.gold) for outcome in outcomes) < _FEWEST_ROWS:
        return {}
    random, blocks = np.random.default_rng(0), [board() for _ in range(_BLOCKS)]
    for outcome in outcomes:
        for block, rows in zip(
            blocks, np.array_split(random.permutation(len(outcome.gold)), _BLOCKS), strict=True
        ):
            block.update(Outcome(*(_take(part, rows) for part in vars(outcome).values())))
    totals = [block.totals for block in blocks if block.totals]

    def scores_of(picks: Iterable[int]) -> dict[str, float]:
        drawn = board()
        for pick in picks:
            drawn.merge(totals[pick])
        return drawn.compute()

    whole = scores_of(range(len(totals)))
    size = (_DRAWS * bool(totals), len(totals))
    draws = list(map(scores_of, random.integers(len(totals) or 1, size=size)))
    scores = {name: np.array([draw[name] for draw in draws]) for name in board().metrics}
    return {
        name: (np.nanpercentile(own, _TAILS) - whole[name]).tolist()
        for name, own in scores.items()
        if np.isfinite(own).any() and np.isfinite(whole[name])
    }


def _take(part: Any, rows: Array) -> Any:
    if isinstance(part, list):
        return [part[row] for row in rows]
    return None if part is None else part[rows]
