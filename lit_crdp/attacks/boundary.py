"""The minimum-norm attack: walk along the decision boundary towards the input."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from lit_crdp.attacks.ascent import Ascent, Batch
from lit_crdp.attacks.loop import LossAndGradient, State, StepRule, by_gradient, choose
from lit_crdp.attacks.losses import targeted_margin
from lit_crdp.attacks.rules import AnnealedStep, typical_change
from lit_crdp.attacks.victims import Victim
from lit_crdp.threat import L1, Ball, Linf, per_row

_LANDING = (1e-4, 4e-4, 2e-3, 1e-2)  # how far past the boundary the last steps aim, as shares of the distance
_STRIDE, _LEAST_STRIDE = 3, 0.03  # a step's greatest length, in shrinkings and as a share of the distance
_L1_VALUES = 30  # a fine step in l1 is shared among about as many new values
_COARSE = 0.05  # noise of this scale drowns the rounding of reduced precision
_CAUTION = 2
_TINY = 1e-30


class _Walk(NamedTuple):
    point: Tensor
    gradient: Tensor  # a moving average
    nearest: Tensor
    distance: Tensor  # of the nearest point whose loss was above zero
    guess: Tensor  # a cautious one at the boundary's distance, from the slope at the latest point


@dataclass(frozen=True)
class BoundaryStep(StepRule):
    """Shrink the change by a share, then take the shortest step in the box to the linearised boundary.

    The projection is that of FAB (Croce and Hein 2020), and the shrinking fades as in DDN (Rony et al. 2019)
    and FMN (Pintor et al. 2021). The loss must be zero on the boundary. The ball's radius plays no part.

    Args:
        shrink: The first and the last share.
        memory: The weight of earlier gradients, which averages out the kinks.
    """

    steps: int
    shrink: tuple[float, float]
    memory: float = 0.5

    def schedule(self, ball: Ball) -> Tensor:
        """Each step's shrinking, overshoot and memory."""
        first, last = map(math.log10, self.shrink)
        rows = [
            (shrink, _LANDING[0], self.memory) for shrink in torch.logspace(first, last, self.steps).tolist()
        ]
        return ball.centre.new_tensor(rows + [(0, overshoot, 0) for overshoot in _LANDING])

    def start(self, ball: Ball, points: Tensor) -> State:
        unknown = ball.radii + torch.inf
        return _Walk(points, torch.zeros_like(points), points, unknown, unknown)

    def step(self, ball: Ball, state: State, estimate: LossAndGradient, setting: Tensor) -> State:
        old, (shrink, overshoot, memory) = _Walk(*state), setting
        latest, shift = estimate.gradient.nan_to_num(), old.point - ball.centre
        length = ball.norm.length(shift)
        reached = length.where(estimate.loss > 0, torch.inf)
        gradient = latest.lerp(old.gradient, memory * per_row(old.gradient.flatten(1).any(1), latest))

        # By the linear model, the loss at the centre is `lead - slope`.
        lead, slope = estimate.loss, _dot(gradient, shift)
        missing = overshoot * (slope.abs() + lead.abs()) - lead + shrink * slope
        spare = (-missing / slope.clamp_min(_TINY)).clamp_min(0).minimum(shrink.clamp_min(_LEAST_STRIDE / 3))
        point = ball.centre + per_row(1 - shrink - spare, shift) * shift
        point = ball.in_box(point + self._stride(ball, point, gradient, missing.clamp_min(0), shrink))
        nearest = choose(reached < old.distance, old.point, old.nearest)
        guess = (length * (1 + _LANDING[-1] - _CAUTION * lead.clamp_max(0) / slope)).where(
            slope > 0, torch.inf
        )
        return _Walk(point, gradient, nearest, old.distance.minimum(reached), guess)

    def _stride(self, ball: Ball, point: Tensor, gradient: Tensor, gain: Tensor, shrink: Tensor) -> Tensor:
        """The shortest shift that adds `gain`, as far as the linear model is trusted."""
        shift, room = point - ball.centre, ball.room(point, gradient)
        distance = per_row(ball.norm.length(shift), shift)
        distance = distance.masked_fill(distance == 0, torch.inf)  # the first step may go anywhere
        share = (_STRIDE * shrink).clamp_min(_LEAST_STRIDE)
        if isinstance(ball.norm, L1):  # or else it would all go to the one steepest value
            room = room.minimum(2 / _STRIDE * share * (shift.abs() + distance / _L1_VALUES))
        stride = ball.norm.cheapest(gradient, gain, room)
        return stride * (share * distance / per_row(ball.norm.length(stride), stride)).clamp_max(1)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).flatten(1).sum(1)


def walk(
    victim: Victim, ball: Ball, labels: Tensor, targets: Tensor, start: Tensor, rule: BoundaryStep
) -> tuple[Tensor, Tensor]:
    """The nearest point on each walk at which the target class leads the label, and its distance.

    A walk that ends short of the boundary may give its last point, and a guess. Under noise the nearest point
    would be the luckiest, so the last one counts. No point has been judged.
    """
    end = _Walk(*_towards(victim, replace(ball, radius=0.0), labels, targets, start, rule, "float32"))
    if not victim.exact:
        return end.point, ball.norm.length(end.point - ball.centre)
    return choose(end.distance < end.guess, end.nearest, end.point), end.distance.minimum(end.guess)


def anneal(
    victim: Victim, ball: Ball, labels: Tensor, targets: Tensor, start: Tensor, rule: AnnealedStep
) -> Tensor:
    """A point near the ball's surface at which the target class does well, for a walk to start from."""
    is_coarse = not isinstance(ball.norm, Linf) and rule.blur * typical_change(ball).median() > _COARSE
    return rule.result(
        _towards(victim, ball, labels, targets, start, rule, "auto" if is_coarse else "float32")
    )


def _towards(
    victim: Victim, ball: Ball, labels: Tensor, targets: Tensor, start: Tensor, rule: StepRule, precision: str
) -> State:
    """The rule's last state, after steps on the lead of each target class over the label."""
    fast, unused = victim.fast(precision), start.new_empty(len(start), 0)
    ascent = Ascent(fast, victim.draws, ball, rule, by_gradient, targeted_margin, None, victim.identity)
    batch = Batch(ball.centre, ball.radii, labels, targets, unused, unused, rule.start(ball, start))
    ends = victim.batched(partial(ascent, rule.schedule(ball)), *batch.tensors, copies=len(victim.draws))
    return Batch.of(*ends).state
