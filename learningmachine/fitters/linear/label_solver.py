"""From the solver's margins to a classifier's weights."""

from typing import NamedTuple

import numpy as np

from learningmachine.config.training_section import SolverSection
from learningmachine.data.arrays import Array
from learningmachine.data.text.ngrams import Matrix
from learningmachine.fitters.linear.conjugate_gradients import Design, Solution, solve
from learningmachine.fitters.linear.few_shot import FewShot

# Margins as log-odds, roughly. Calibration starts from these.
_OF_CLASSES, _OF_TWO_CLASSES, _OF_LABELS = 5.0, 1.5, 3.0
# With few rows or none, calibration cannot move far from its start. This is the largest factor at
# which no set that `benchmarks/confidence.py` marks "chose" got too high a mean confidence.
_OF_FEW_SHOT = 1 / 3


class LabelSolver(NamedTuple):
    """For one class a row, or with `multi_label` any labels."""

    design: Design
    cfg: SolverSection
    multi_label: bool
    class_weights: Array
    few_shot: FewShot | None = None
    encoder: slice | None = None
    """Where the vectors of `few_shot` lie among the features."""

    def solution(self, targets: Matrix, weights: Array) -> Solution:
        """From the rows that have a weight."""
        prototypes = None
        if self.few_shot:
            targets, weights, prototypes = self.few_shot.lesson(targets, weights)
        costs, factors, scales = self.cfg.c * weights, self.class_weights, [_OF_LABELS]
        if not self.multi_label:
            costs, scales = costs * (targets @ self.class_weights), [_OF_CLASSES]
            factors = np.ones(targets.shape[1], np.float32)
            if targets.shape[1] == 2:  # the scores of one class are those of the other, negated
                targets, scales = targets[:, [1]], [-_OF_TWO_CLASSES, _OF_TWO_CLASSES]
        found = solve(
            self.design,
            targets,
            costs,
            factors,
            hinge=True,
            naive_bayes=self.cfg.naive_bayes,
            tolerance=self.cfg.tolerance,
            max_iterations=self.cfg.max_iterations,
        )
        scale = np.array(scales, np.float32)
        found = found._replace(weights=found.weights * scale[:, None], bias=found.bias * scale)
        # Where labels have a threshold each, prototypes rank rows worse than the solver alone.
        if prototypes is not None and not self.multi_label:
            found.weights[:, self.encoder] += _OF_CLASSES * prototypes
            found = found._replace(
                weights=_OF_FEW_SHOT * found.weights, bias=_OF_FEW_SHOT * found.bias
            )
        return found
