"""Step rules: fixed, fading, narrowing, annealed, self-tuning, and a random search that needs no gradient."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from lit_crdp.attacks.loop import LossAndGradient, State, StepRule, choose
from lit_crdp.threat import L1, L2, Ball, Linf, per_row

_BLUR = 1.5
_SMALL_SHARES = (-1.6, -2.6)  # powers of ten


def _lowest(points: Tensor) -> Tensor:
    return points.new_full((len(points),), -torch.inf)


@dataclass(frozen=True)
class ConstantStep(StepRule):
    """Steps of one size, given in radii (Madry et al. 2018)."""

    steps: int
    size: float

    def schedule(self, ball: Ball) -> Tensor:
        return ball.centre.new_full((self.steps,), self.size)

    def step(self, ball: Ball, state: State, estimate: LossAndGradient, setting: Tensor) -> State:
        return (ball.step(state[0], estimate.gradient, setting * ball.radius),)


@dataclass(frozen=True)
class DecayingStep(StepRule):
    """For noisy estimates, which no rule should compare: averaged gradients, and steps that fade to zero."""

    steps: int

    def schedule(self, ball: Ball) -> Tensor:
        return torch.linspace(1, 1 / self.steps, self.steps).to(ball.centre) ** 2

    def start(self, ball: Ball, points: Tensor) -> State:
        return points, torch.zeros_like(points)

    def step(self, ball: Ball, state: State, estimate: LossAndGradient, setting: Tensor) -> State:
        # The average remembers more as the steps shrink, and older gradients stay true for longer.
        average = state[1].lerp(estimate.gradient.nan_to_num(), 0.1 + 0.9 * setting)
        return ball.step(state[0], average, setting * ball.radius), average


@dataclass(frozen=True)
class FunnelStep(StepRule):
    """Steps in a ball that narrows from `widest` radii to one. `sizes` run from first to last step.

    While the ball is wide, gradients are read at blurred points, which see past flat ground.
    """

    steps: int
    widest: float
    sizes: tuple[float, float]

    @property
    def stays_inside(self) -> bool:
        return self.widest == 1

    def schedule(self, ball: Ball) -> Tensor:
        radii = torch.linspace(1, self.widest, self.steps, dtype=torch.float64).flip(0)
        return torch.stack([radii, radii * torch.linspace(*self.sizes, self.steps)], dim=1).to(ball.centre)

    def start(self, ball: Ball, points: Tensor) -> State:
        return points, points

    def step(self, ball: Ball, state: State, estimate: LossAndGradient, setting: Tensor) -> State:
        size, ball = setting[1] * ball.radius, replace(ball, radius=setting[0] * ball.radius)
        points = ball.project(ball.step(state[1], estimate.gradient, size))
        if self.stays_inside:
            return points, points
        typical_shift = (points - ball.centre).flatten(1).square().mean(1).sqrt()
        return ball.in_box(points + per_row(_BLUR * typical_shift, points) * torch.randn_like(points)), points

    def result(self, state: State) -> Tensor:
        return state[1]


def typical_change(ball: Ball) -> Tensor:
    """The root mean square of the longest change in each l1 or l2 ball, shaped to broadcast."""
    length = ball.radii
    if isinstance(ball.norm, L1) and ball.box is not None:
        length = length.minimum((length * (ball.box[1] - ball.box[0])).sqrt())
    return per_row(length / ball.centre[0].numel() ** 0.5, ball.centre)


@dataclass(frozen=True)
class AnnealedStep(StepRule):
    """Steps along an average of gradients at blurred points, while the blur fades to nothing.

    The blur wakes units that are flat at the point itself, so their inputs can compete for the radius.

    Args:
        widths, sizes: The first and the last radius of the ball, in radii, and size of a step, in widths.
        blur: At first, in typical changes of Gaussian noise. The best points in linf are corners, so there
            this share of the values moves to a random face of the cube instead.
        memory: The weight of earlier gradients.
    """

    steps: int
    widths: tuple[float, float]
    sizes: tuple[float, float]
    blur: float
    memory: float = 0.7

    @property
    def stays_inside(self) -> bool:
        return False

    def schedule(self, ball: Ball) -> Tensor:
        widths = torch.linspace(*self.widths, self.steps)
        sizes = torch.logspace(math.log10(self.sizes[0]), math.log10(self.sizes[1]), self.steps)
        blurs = torch.linspace(self.blur, self.blur / self.steps, self.steps)
        return torch.stack([widths, sizes, blurs], dim=1).to(ball.centre)

    def start(self, ball: Ball, points: Tensor) -> State:
        return points, points, torch.zeros_like(points)

    def step(self, ball: Ball, state: State, estimate: LossAndGradient, setting: Tensor) -> State:
        (width, size, blur), average = setting, estimate.gradient.nan_to_num().lerp(state[2], self.memory)
        ball = replace(ball, radius=width * ball.radius)
        points = ball.project(state[1])
        # A step in l2 would spend its length on values that the box stops.
        direction = average * (ball.room(points, average) > 0) if isinstance(ball.norm, L2) else average
        points = ball.step(points, direction, size * ball.radius)
        if not isinstance(ball.norm, Linf):
            return (
                ball.in_box(points + blur * typical_change(ball) * torch.randn_like(points)),
                points,
                average,
            )
        (low, high), draws = ball.bounds, torch.empty_like(points).uniform_(-1, 1)
        return high.where(draws > 0, low).where(draws.abs() < blur, points), points, average

    def result(self, state: State) -> Tensor:
        return state[1]


class _ApgdState(NamedTuple):
    points: Tensor
    previous: Tensor
    best: Tensor
    best_gradient: Tensor
    best_loss: Tensor
    last_loss: Tensor
    checkpoint_loss: Tensor  # the best loss at the last checkpoint, unless the step was halved there
    increases: Tensor  # steps since that checkpoint which raised the loss
    step_size: Tensor


@dataclass(frozen=True)
class ApgdStep(StepRule):
    """APGD (Croce and Hein 2020): momentum, and a step that halves when the loss stalls.

    A step's setting is the number of steps since the last checkpoint if it is a checkpoint, or else zero.
    """

    steps: int

    def schedule(self, ball: Ball) -> Tensor:
        windows, share, step = [0] * self.steps, 0.22, 0
        while (step := step + (window := max(round(share * self.steps), 1))) < self.steps:
            windows[step], share = window, max(share - 0.03, 0.06)
        return ball.centre.new_tensor(windows)

    def start(self, ball: Ball, points: Tensor) -> State:
        low, zero = _lowest(points), points.new_zeros(len(points))
        step_size = ball.norm.longest_step * ball.radii
        return _ApgdState(points, points, points, torch.zeros_like(points), low, low, low, zero, step_size)

    def step(self, ball: Ball, state: State, estimate: LossAndGradient, setting: Tensor) -> State:
        old, loss = _ApgdState(*state), estimate.loss.to(state[0].dtype)
        is_best, best_loss = loss > old.best_loss, old.best_loss.maximum(loss)
        best = choose(is_best, old.points, old.best)
        best_gradient = choose(is_best, estimate.gradient, old.best_gradient)
        increases = old.increases + (loss > old.last_loss)

        # The paper's two conditions. Where one holds, go on from the best point with half the step.
        at_checkpoint = setting > 0
        stalled = at_checkpoint & ((increases <= 0.75 * setting) | (best_loss <= old.checkpoint_loss))
        points, gradient = (
            choose(stalled, best, old.points),
            choose(stalled, best_gradient, estimate.gradient),
        )
        step_size = torch.where(stalled, old.step_size / 2, old.step_size)

        stepped = ball.step(points, gradient, per_row(step_size, points))
        with_momentum = ball.project(stepped.lerp(2 * points - old.previous, 0.25))
        return _ApgdState(
            points=choose(old.last_loss == -torch.inf, stepped, with_momentum),
            previous=points,
            best=best,
            best_gradient=best_gradient,
            best_loss=best_loss,
            last_loss=loss,
            checkpoint_loss=best_loss.masked_fill(stalled, -torch.inf).where(
                at_checkpoint, old.checkpoint_loss
            ),
            increases=increases * ~at_checkpoint,
            step_size=step_size,
        )

    def result(self, state: State) -> Tensor:
        return _ApgdState(*state).best


@dataclass(frozen=True)
class RandomSquares(StepRule):
    """Square (Andriushchenko et al. 2020): change a random square, and keep the change unless it hurts.

    The schedule holds the share of the input to change. Inputs that are not images get a random subset of
    their values changed, and outside linf each change has a random length and is projected on the ball.
    """

    steps: int

    def schedule(self, ball: Ball) -> Tensor:
        progress = torch.arange(self.steps) / self.steps
        halvings = torch.bucketize(
            progress, torch.tensor([0.001, 0.005, 0.02, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8])
        )
        return (0.8 * 0.5**halvings).to(ball.centre)

    def settings(self, ball: Ball, schedule: Tensor) -> Tensor:
        """The change that each step tries on each row."""
        shares, shape = schedule[:, None].expand(-1, len(ball.centre)).reshape(-1, 1), ball.centre.shape[1:]
        changes = _squares(shape, shares) if len(shape) == 3 else _scattered(shape, shares)
        if not _takes_corners(ball):
            changes = per_row(torch.rand_like(shares) ** 2, changes) * ball.norm.unit(changes)
        return 2 * ball.radius * changes.unflatten(0, (len(schedule), -1))

    def start(self, ball: Ball, points: Tensor) -> State:
        return points, points, _lowest(points).double()

    def step(self, ball: Ball, state: State, estimate: LossAndGradient, setting: Tensor) -> State:
        points, best, best_loss = state
        best = choose(estimate.loss >= best_loss, points, best)
        proposal = ball.project(best + setting)
        if _takes_corners(ball):
            # The other sign, if this one would change next to nothing.
            moves = ball.norm.length(proposal - best) > 1e-3 * ball.radii
            proposal = choose(moves, proposal, ball.project(best - setting))
        return proposal, best, best_loss.maximum(estimate.loss)

    def result(self, state: State) -> Tensor:
        return state[1]


class SmallSquares(RandomSquares):
    """The last, finest steps of that search."""

    def schedule(self, ball: Ball) -> Tensor:
        return torch.logspace(*_SMALL_SHARES, self.steps).to(ball.centre)


def _takes_corners(ball: Ball) -> bool:
    return isinstance(ball.norm, Linf) and ball.centre.ndim == 4


def _squares(shape: torch.Size, shares: Tensor) -> Tensor:
    """An image of zeros for each share, but for one square, where each channel is 1 or -1."""
    channels, height, width = shape
    side = (shares * height * width).sqrt().round().clamp(1, min(height, width))

    def span(length: int) -> Tensor:
        first = (torch.rand_like(side) * (length - side + 1)).floor()
        offset = torch.arange(length, device=side.device) - first
        return (offset >= 0) & (offset < side)

    signs = side.new_empty(len(side), channels, 1, 1).normal_().sign()
    return signs * span(height)[:, None, :, None] * span(width)[:, None, None, :]


def _scattered(shape: torch.Size, shares: Tensor) -> Tensor:
    """An input for each share, with normal values in that share of its places, and in about two at least."""
    values = shares.new_empty(len(shares), shape.numel()).normal_()
    return (values * (torch.rand_like(values) < shares + 2 / shape.numel())).unflatten(1, shape)
