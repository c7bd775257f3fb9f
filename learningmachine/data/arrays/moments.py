"""Means and covariances that can be added up chunk by chunk."""

from dataclasses import dataclass

import numpy as np

from learningmachine.data.arrays.ragged import Array


@dataclass(frozen=True)
class Moments:
    """Keeps sums about the mean, since raw sums of squares cancel when the values are large."""

    count: int
    means: Array
    products: Array

    @staticmethod
    def of(*variables: Array) -> "Moments":
        """The moments of paired variables."""
        values = np.stack(variables).astype(np.float64)
        means = values.sum(axis=1) / max(values.shape[1], 1)
        centred = values - means[:, None]
        return Moments(values.shape[1], means, centred @ centred.T)

    def __add__(self, other: "Moments") -> "Moments":
        count, shift = self.count + other.count, other.means - self.means
        share = other.count / max(count, 1)
        between = np.outer(shift, shift) * (self.count * share) if self.count else 0
        return Moments(count, self.means + shift * share, self.products + other.products + between)

    def scaling(self) -> dict[str, float]:
        """The first variable's mean and spread. A constant has a spread of 1."""
        spread = float(np.sqrt(self.products[0, 0] / max(self.count, 1)))
        return {"mean": float(self.means[0]), "spread": spread or 1.0}
