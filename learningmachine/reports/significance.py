"""How far luck moves a score, and whether two models differ on the same rows by more."""

import math
import zlib
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.problems.metrics.metric import MetricCollection
from learningmachine.problems.problem import Outcome

LEVEL = 0.05
_BLOCKS, _BLOCKS_OF_A_SLOW_METRIC = 100, 20
_BLOCKS_TO_DRAW, _DRAWS = 50, 200
_FEWEST_ROWS = 20  # fewer would give an interval that claims too much
_TAILS = (2.5, 97.5)

Board = Callable[[], MetricCollection]
"""Makes an empty collection of the metrics in question."""


class Test(NamedTuple):
    """The 95% interval of the second score less the first, and the two-sided p-value."""

    interval: list[float]
    p_value: float


def margins(outcomes: list[Outcome], board: Board) -> dict[str, list[float]]:
    """For each metric, how far its 95% bootstrap interval reaches below and above the score.

    Rows are dealt into blocks, and blocks are drawn, so that each row is counted only once.
    """
    if sum(len(outcome.gold) for outcome in outcomes) < _FEWEST_ROWS:
        return {}
    random = np.random.default_rng(0)
    blocks = _Blocks(outcomes, board, [_dealt(own, _BLOCKS_TO_DRAW, random) for own in outcomes])
    whole, count = blocks.scores(range(len(blocks))), len(blocks)
    draws = list(
        map(blocks.scores, random.integers(count or 1, size=(_DRAWS * bool(count), count)))
    )
    scores = {name: np.array([draw[name] for draw in draws]) for name in board().metrics}
    return {
        # Drawing again adds noise, which a score such as `ece` counts as error.
        name: (np.nanpercentile(own, _TAILS) - whole[name]).clip([-np.inf, 0], [0, np.inf]).tolist()
        for name, own in scores.items()
        if np.isfinite(own).any() and np.isfinite(whole[name])
    }


def mcnemar(fixed: int, broken: int, rows: int) -> Test:
    """For accuracy: McNemar's mid-p test, and the interval of Agresti and Min."""
    from scipy.stats import binom  # slow to import

    fewer, changed = min(fixed, broken), fixed + broken
    p_value = 2 * binom.cdf(fewer, changed, 0.5) - binom.pmf(fewer, changed, 0.5)
    centre = (fixed - broken) / (rows + 2)
    reach = 1.96 * math.sqrt((changed + 1) / (rows + 2) - centre**2) / math.sqrt(rows + 2)
    low, high = max(centre - reach, -1.0), min(centre + reach, 1.0)
    if p_value >= LEVEL:  # on a few rows the interval is too narrow, and would gainsay the test
        low, high = min(low, 0.0), max(high, 0.0)
    return Test([low, high], 1.0 if fixed == broken else float(p_value))


def jackknife(sides: list[tuple[list[Outcome], Board]], difference: float) -> Test:
    """For any metric: a t-test whose standard error comes from leaving out each block of rows.

    Each side has its outcomes on the same rows, and a way to score them by one metric.
    """
    from scipy.stats import t  # slow to import

    is_quick = all(own.bounded for own in sides[0][1]().metrics.values())
    count, random = _BLOCKS if is_quick else _BLOCKS_OF_A_SLOW_METRIC, np.random.default_rng(0)
    dealt = [_dealt(outcome, count, random) for outcome in sides[0][0]]
    first, second = (_Blocks(*side, dealt).without_each() for side in sides)
    differences = second - first
    if (count := len(differences)) < 2 or not np.isfinite(differences).all():
        return Test([math.nan, math.nan], math.nan)
    error = float(np.sqrt((count - 1) * differences.var()))
    if error < 1e-12:
        return Test([difference, difference], float(abs(difference) < 1e-12))
    reach = float(t.ppf(1 - LEVEL / 2, count - 1)) * error
    p_value = float(2 * t.sf(abs(difference) / error, count - 1))
    return Test([difference - reach, difference + reach], p_value)


class _Blocks:
    """The totals of each block that has rows. `dealt` has each outcome's rows in each block."""

    def __init__(self, outcomes: list[Outcome], board: Board, dealt: list[list[Array]]) -> None:
        boards = [board() for _ in dealt[0]]
        for outcome, rows_by_block in zip(outcomes, dealt, strict=True):
            for own, rows in zip(boards, rows_by_block, strict=True):
                own.update(Outcome(*(_take(part, rows) for part in vars(outcome).values())))
        self._board, self._totals = board, [own.totals for own in boards if own.totals]

    def __len__(self) -> int:
        return len(self._totals)

    def scores(self, picks: Iterable[int]) -> dict[str, float]:
        board = self._board()
        for pick in picks:
            board.merge(self._totals[pick])
        return board.compute()

    def without_each(self) -> Array:
        every = range(len(self))
        rests = (self.scores(own for own in every if own != left_out) for left_out in every)
        return np.array([score for rest in rests for score in rest.values()])


def _dealt(outcome: Outcome, count: int, random: np.random.Generator) -> list[Array]:
    """The rows of so many blocks. Those of a group are not independent, and stay together."""
    if outcome.groups is None:
        return np.array_split(random.permutation(len(outcome.gold)), count)
    numbers = np.array([zlib.crc32(ascii(name).encode()) for name in outcome.groups]) % count
    return [np.flatnonzero(numbers == number) for number in range(count)]


def _take(part: Any, rows: Array) -> Any:
    if isinstance(part, list):
        return [part[row] for row in rows]
    return None if part is None else part[rows]
