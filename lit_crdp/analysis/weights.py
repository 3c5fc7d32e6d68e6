"""The weights of a mixture that withstand a pool of attack points best."""

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import linprog
from torch import Tensor

from lit_crdp.errors import RunFailure


def joint_errors(errors: Tensor, weights: Tensor) -> Tensor:
    """The most weight that one point fools, for each example. `errors` is (members, points, examples)."""
    return torch.tensordot(weights, errors.to(weights.dtype), dims=1).amax(0)


def solve_weights(errors: Tensor, mass: Tensor | None) -> Tensor:
    """Minimise sum_i mass_i t_i, where t_i is at least the weight fooled at each point of example i.

    The linear program knows only the pool, so its optimum is a lower bound on the risk over the ball.
    """
    members, points, examples = errors.shape
    rows = np.column_stack([np.tile(np.arange(examples), points), errors.flatten(1).T.numpy()])
    rows = np.unique(rows, axis=0)
    owners, fooled = rows[:, 0], rows[:, 1:]
    solution = linprog(
        np.concatenate([np.zeros(members), np.ones(examples) if mass is None else examples * mass.numpy()]),
        A_ub=sparse.hstack([sparse.csr_array(fooled), -sparse.eye_array(examples, format="csr")[owners]]),
        b_ub=np.zeros(len(rows)),
        A_eq=[[1] * members + [0] * examples],
        b_eq=[1],
    )
    if not solution.success:
        raise RunFailure(f"The linear program for the weights failed: {solution.message}")
    weights = torch.from_numpy(solution.x[:members]).clamp_min(0)
    return weights / weights.sum()
