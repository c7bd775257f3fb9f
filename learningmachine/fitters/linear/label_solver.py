"""From the solver's margins to a classifier's weights."""

from typing import NamedTuple

import numpy as np

from learningmachine.config.training_section import SolverSection
from learningmachine.data.arrays import Array
from learningmachine.data.text.ngrams import Matrix, sparse
from learningmachine.fitters.linear.conjugate_gradients import Design, Solution, solve
from learningmachine.fitters.linear.few_shot import FewShot

# Factors that turn margins into log-odds, roughly. Calibration starts from these.
_CLASS_SCALE, _BINARY_SCALE, _LABEL_SCALE, _CUT_SCALE = 5.0, 1.5, 3.0, 1.5
# With few rows or none, calibration cannot move far from its start. This is the largest factor at
# which no set that `benchmarks/confidence.py` marks "chose" got too high a mean confidence.
_FEW_SHOT_SCALE = 1 / 3


class LabelSolver(NamedTuple):
    """Fits a linear classifier: one class a row, or with `multi_label` any number of labels."""

    design: Design
    cfg: SolverSection
    multi_label: bool
    class_weights: Array
    few_shot: FewShot | None = None
    encoder: slice | None = None
    """Where the vectors of `few_shot` lie among the features."""
    ordered: bool = False
    """Whether the classes are a scale. It then solves for "is it higher?" at each cut."""

    def solution(self, targets: Matrix, weights: Array) -> Solution:
        """Return the classifier's weights, learnt from the rows whose weight is not 0."""
        prototypes = None
        if self.few_shot:
            targets, weights, prototypes = self.few_shot.lesson(targets, weights)
        costs, factors, scales = self.cfg.c * weights, self.class_weights, [_LABEL_SCALE]
        is_cumulative = self.ordered and targets.shape[1] > 2
        if not self.multi_label:
            costs, scales = costs * (targets @ self.class_weights), [_CLASS_SCALE]
            factors = np.ones(targets.shape[1], np.float32)
            if is_cumulative:
                count = targets.shape[1]
                targets = targets @ sparse().csr_array(np.tri(count, count - 1, -1, np.float32))
                factors, scales = factors[1:], [_CUT_SCALE]
            elif targets.shape[1] == 2:  # the scores of one class are those of the other, negated
                targets, scales = targets[:, [1]], [-_BINARY_SCALE, _BINARY_SCALE]
        result = solve(
            self.design,
            targets,
            costs,
            factors,
            hinge=True,
            naive_bayes=self.cfg.naive_bayes,
            frequency_penalty=self.cfg.frequency_penalty,
            tolerance=self.cfg.tolerance,
            max_iterations=self.cfg.max_iterations,
        )
        scale = np.array(scales, np.float32)
        result = result._replace(weights=result.weights * scale[:, None], bias=result.bias * scale)
        if is_cumulative:  # a cut's margin serves as the log-odds of the two classes beside it
            matrix, bias = (np.insert(a.cumsum(axis=0), 0, 0, axis=0) for a in result[:2])
            result = Solution(matrix, bias, result.iterations)
        # Where labels have a threshold each, prototypes rank rows worse than the solver alone.
        if prototypes is not None and not self.multi_label:
            result.weights[:, self.encoder] += _CLASS_SCALE * self.cfg.prototypes * prototypes
            weights, bias = _FEW_SHOT_SCALE * result.weights, _FEW_SHOT_SCALE * result.bias
            return Solution(weights, bias, result.iterations)
        return result
