"""Clopper-Pearson bounds on a binomial probability (Clopper and Pearson 1934)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from statsmodels.stats.proportion import proportion_confint

CONFIDENCE = 0.95


def lower_bound(successes: ArrayLike, samples: ArrayLike, level: float) -> np.ndarray:
    """A value that exceeds the true probability with chance at most `level`."""
    return np.asarray(proportion_confint(successes, samples, alpha=2 * level, method="beta")[0])


def upper_bound(successes: ArrayLike, samples: ArrayLike, level: float) -> np.ndarray:
    """A value that falls below the true probability with chance at most `level`."""
    return np.asarray(proportion_confint(successes, samples, alpha=2 * level, method="beta")[1])


def share_interval(shares: np.ndarray | float, images: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """The two-sided 95% interval of each share."""
    level = (1 - CONFIDENCE) / 2
    return lower_bound(shares * images, images, level), upper_bound(shares * images, images, level)


@dataclass(frozen=True)
class Share:
    """A share of images, with their number and a two-sided 95% interval."""

    value: float
    images: int
    low: float
    high: float

    @classmethod
    def of(cls, value: float, images: int) -> "Share":
        low, high = share_interval(value, images)
        return cls(float(value), images, float(low), float(high))
