"""Drift: notice when the rows that a model predicts differ from those that validated it.

A change is reported only if it is beyond chance, and large enough to matter.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from learningmachine.data.arrays import Array
from learningmachine.errors import quoted
from learningmachine.model.novelty import NOVEL
from learningmachine.problems.capabilities import ANSWER_COUNTS, classes_of
from learningmachine.problems.problem import Problem

_RISK = 0.02  # of a false alarm, for novelty and again for all labels together
_LEAST_NOVEL_SHARE, _FEWEST_NOVEL = 0.05, 5
_FEWEST_ROWS = 30  # a program that predicts a few rows at a time has no mix to speak of
_LEAST_EFFECT = 0.2  # Cohen's h, as from 50% to 60%, or from 1% to 4%


@dataclass
class Tally:
    """Counts of some predicted rows. It holds no text."""

    rows: int = 0
    accepted: Counter[str] = field(default_factory=Counter)
    """By each target that abstains."""
    labels: dict[str, Counter[str]] = field(default_factory=dict)
    """By each target whose answers are made of labels."""
    judged: int = 0
    """How many rows the novelty detector has seen. Of a large chunk, it sees a random sample."""
    novel: int = 0

    def add(self, other: "Tally") -> None:
        """Add the counts of further rows."""
        self.rows += other.rows
        self.judged += other.judged
        self.novel += other.novel
        self.accepted.update(other.accepted)
        for target, counts in other.labels.items():
            self.labels.setdefault(target, Counter()).update(counts)


def drift_warnings(tally: Tally, problems: Mapping[str, Problem], held_out: int) -> Iterator[str]:
    """Yield what has changed since validation, where `held_out` rows scaled the novelty."""
    if _is_too_novel(tally, held_out):
        yield (
            f"about {tally.novel / tally.judged:.0%} of these rows are unlike the training data,"
            f" against {1 - NOVEL:.0%} in validation, so expect lower scores. `--novelty` says"
            " which."
        )
    for target, problem in problems.items():
        if (usual := problem.state.get(ANSWER_COUNTS)) and tally.rows >= _FEWEST_ROWS:
            names = classes_of(problem)
            counts = np.array([tally.labels[target][name] for name in names])
            shift = _largest_shift(counts, tally.rows, np.array(usual["counts"]), usual["rows"])
            if shift is not None:
                now, before = counts[shift] / tally.rows, usual["counts"][shift] / usual["rows"]
                label = quoted(names[shift]) + (f" for {target}" if len(problems) > 1 else "")
                yield (
                    f"{now:.0%} of these rows are predicted as {label}, against"
                    f" {before:.0%} in validation. If you did not expect that, read some of them."
                    " Its confidences and thresholds were set for the earlier mix."
                )


def _is_too_novel(tally: Tally, held_out: int) -> bool:
    if tally.novel < max(_FEWEST_NOVEL, _LEAST_NOVEL_SHARE * tally.judged):
        return False
    from scipy.stats import betabinom  # slow to import

    # The threshold is a rank among the held-out rows, so its true share is itself uncertain.
    below = math.ceil(NOVEL * held_out)
    return bool(betabinom.sf(tally.novel - 1, tally.judged, held_out - below + 1, below) < _RISK)


def _largest_shift(counts: Array, rows: int, usual: Array, usual_rows: int) -> int | None:
    """Return the label whose share has changed most, if any has changed clearly."""
    effects = 2 * (np.arcsin(np.sqrt(counts / rows)) - np.arcsin(np.sqrt(usual / usual_rows)))
    if not (is_large := abs(effects) >= _LEAST_EFFECT).any():
        return None
    from scipy.stats import hypergeom

    chance = hypergeom(rows + usual_rows, counts + usual, rows)  # Fisher's exact test
    p_values = 2 * np.minimum(chance.cdf(counts), chance.sf(counts - 1))
    is_clear = is_large & (p_values < _RISK / len(counts))
    if not is_clear.any():
        return None
    has_risen = is_clear & (effects > 0)  # of two labels, the one that has risen says more
    return int(np.argmax(abs(effects) * (has_risen if has_risen.any() else is_clear)))
