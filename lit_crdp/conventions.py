"""What results mean, for code that computes them and for reports, which read them without torch."""

import math

ABSTAIN = -1
VOTE_SETTINGS = ("vote_threshold", "positive_class", "scores")
ORDERS = {"l1": 1.0, "l2": 2.0, "linf": math.inf}
PASSES_IN_A_GRADIENT = 3  # the cost of a gradient, in forward passes


def radius_factor(source: str, target: str, dimension: int) -> float:
    """The radius of the largest `target` ball inside the unit `source` ball."""
    return min(1.0, dimension ** (1 / ORDERS[target] - 1 / ORDERS[source]))
