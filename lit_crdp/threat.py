"""What an attacker may do: norms, and the ball of allowed points around each input."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn

from lit_crdp.conventions import ORDERS
from lit_crdp.errors import UserError, check_choice

Box = tuple[float, float] | None
PIXELS = (0.0, 1.0)
_ROUNDING = 1e-5
_TINY = 1e-30
_NEWTON_STEPS = 4
_UNBOUNDED = 1e9


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def _largest(shift: Tensor) -> Tensor:
    """Each row's linf length, several times faster than vector_norm gives it on a CPU."""
    return shift.flatten(1).abs().amax(1)


class Norm(ABC):
    """The geometry of one norm. Every method works row by row on a batch."""

    name: str
    longest_step = 2.0  # in radii: a longer step ends at the same point

    @property
    def order(self) -> float:
        return ORDERS[self.name]

    def length(self, shift: Tensor) -> Tensor:
        return torch.linalg.vector_norm(shift.flatten(1), self.order, dim=1)

    def unit(self, shift: Tensor) -> Tensor:
        # Squares of the gradients of a confident network underflow unless they are rescaled first.
        shift = shift / per_row(_largest(shift), shift).clamp_min(_TINY)
        return shift / per_row(self.length(shift), shift).clamp_min(_TINY)

    def random(self, like: Tensor) -> Tensor:
        """A random shift of length at most one."""
        return self.unit(torch.randn_like(like)) * per_row(like.new_empty(len(like)).uniform_(), like)

    def cheapest(self, gradient: Tensor, gain: Tensor, room: Tensor) -> Tensor:
        """The shortest shift whose product with `gradient` is `gain`, if each value moves at most `room`."""
        scale = _largest(gradient).clamp_min(_TINY)[:, None]
        sizes = self._cheapest(gradient.flatten(1).abs() / scale, gain[:, None] / scale, room.flatten(1))
        return gradient.sign() * sizes.reshape(gradient.shape)

    def _cheapest(self, slopes: Tensor, gain: Tensor, room: Tensor) -> Tensor:
        """Each value moves along the steepest direction until its room is used.

        The gain is concave in the length, so Newton's method approaches from below and cannot overshoot.
        """
        direction = slopes if self.order == 2 else slopes.sign()
        rates, length, sizes = slopes * direction, torch.zeros_like(gain), torch.zeros_like(room)
        for _ in range(_NEWTON_STEPS):
            rate = (rates * (sizes < room)).sum(1, keepdim=True).clamp_min(_TINY)
            length = (length + (gain - (slopes * sizes).sum(1, keepdim=True)) / rate).clamp(0, _UNBOUNDED)
            sizes = (length * direction).minimum(room)
        return sizes

    @abstractmethod
    def project(self, ball: "Ball", points: Tensor) -> Tensor:
        """A point of the ball near each of `points`."""

    @abstractmethod
    def step(self, ball: "Ball", points: Tensor, gradient: Tensor, size: Tensor) -> Tensor:
        """The point of the ball that a step of steepest ascent leads to."""


class Linf(Norm):
    name = "linf"

    def length(self, shift: Tensor) -> Tensor:
        return _largest(shift)

    def random(self, like: Tensor) -> Tensor:
        return torch.empty_like(like).uniform_(-1, 1)

    def project(self, ball: "Ball", points: Tensor) -> Tensor:
        return points.clamp(*ball.bounds)

    def step(self, ball: "Ball", points: Tensor, gradient: Tensor, size: Tensor) -> Tensor:
        return self.project(ball, torch.addcmul(points, gradient.sign(), size))


class L2(Norm):
    name = "l2"

    def project(self, ball: "Ball", points: Tensor) -> Tensor:
        shift = points - ball.centre
        factor = (ball.radius / per_row(self.length(shift), shift).clamp_min(_TINY)).clamp_max(1)
        # The centre is in the box, so clamping moves no coordinate away from it.
        return torch.addcmul(ball.centre, shift, factor).clamp(*ball.bounds)

    def step(self, ball: "Ball", points: Tensor, gradient: Tensor, size: Tensor) -> Tensor:
        return self.project(ball, torch.addcmul(points, self.unit(gradient.nan_to_num()), size))


class L1(Norm):
    name, longest_step = "l1", 1.0

    def project(self, ball: "Ball", points: Tensor) -> Tensor:
        """Soft thresholding at the level found by sorting (Duchi et al. 2008)."""
        shift = ball.in_box(points) - ball.centre
        sizes = shift.flatten(1).abs().sort(descending=True).values
        ranks = torch.arange(1, sizes.shape[1] + 1, device=shift.device)
        level = ((sizes.cumsum(1) - ball.radii[:, None]) / ranks).amax(1).clamp_min(0)
        shift = shift.sign() * (shift.abs() - per_row(level, shift)).clamp_min(0)
        return (ball.centre + shift).clamp(*ball.bounds)

    def step(self, ball: "Ball", points: Tensor, gradient: Tensor, size: Tensor) -> Tensor:
        """A Frank-Wolfe step, towards the sparse corner of the ball that gains the most along `gradient`.

        That corner spends the radius on the steepest pixels in turn, each as far as the box allows (Croce
        and Hein 2021).
        """
        gradient, (low, high) = gradient.nan_to_num(), ball.bounds
        room = torch.where(gradient > 0, high - ball.centre, ball.centre - low).flatten(1)
        order = gradient.flatten(1).abs().argsort(descending=True)
        room = room.gather(1, order)
        spent = (ball.radii[:, None] - (room.cumsum(1) - room)).clamp_min(0).minimum(room)
        corner = ball.centre + gradient.sign() * spent.scatter(1, order, spent).reshape(points.shape)
        return points.lerp(corner, (size / (ball.radius + _TINY)).clamp_max(1)).clamp(low, high)

    def _cheapest(self, slopes: Tensor, gain: Tensor, room: Tensor) -> Tensor:
        """The steepest values move in turn."""
        slopes, order = slopes.sort(descending=True)
        room = room.gather(1, order)
        earlier = nn.functional.pad((slopes * room).cumsum(1), (1, -1))
        spent = ((gain - earlier) / slopes.clamp_min(_TINY)).clamp_min(0).minimum(room)
        return spent.scatter(1, order, spent)


NORMS: dict[str, Norm] = {norm.name: norm for norm in (L1(), L2(), Linf())}


def get_norm(name: str) -> Norm:
    return NORMS[check_choice("norm", name, NORMS)]


@dataclass(frozen=True)
class Ball:
    """The points within `radius` of each row of `centre` that also lie in `box`.

    A radius for each row is shaped by `per_row`.
    """

    centre: Tensor
    norm: Norm
    radius: float | Tensor
    box: Box = PIXELS

    @cached_property
    def bounds(self) -> tuple[Tensor, Tensor]:
        """The least and the most that each value can be."""
        return self.in_box(self.centre - self.radius), self.in_box(self.centre + self.radius)

    @cached_property
    def radii(self) -> Tensor:
        """One for each row."""
        if isinstance(self.radius, Tensor):
            return self.radius.flatten().expand(len(self.centre))
        return self.centre.new_full((len(self.centre),), self.radius)

    @property
    def largest_radius(self) -> float:
        return self.radius.max().item() if isinstance(self.radius, Tensor) else self.radius

    def __getitem__(self, rows: Tensor) -> "Ball":
        centre = self.centre[rows]
        radius = per_row(self.radii[rows], centre) if isinstance(self.radius, Tensor) else self.radius
        return replace(self, centre=centre, radius=radius)

    def in_box(self, points: Tensor) -> Tensor:
        return points if self.box is None else points.clamp(*self.box)

    def room(self, points: Tensor, direction: Tensor) -> Tensor:
        """How far the box lets each value move the way of `direction`."""
        if self.box is None:
            return torch.full_like(points, _UNBOUNDED)
        return torch.where(direction > 0, self.box[1] - points, points - self.box[0]).clamp_min(0)

    def around(self, centre: Tensor) -> "Ball":
        return replace(self, centre=centre)

    def project(self, points: Tensor) -> Tensor:
        return self.norm.project(self, points)

    def step(self, points: Tensor, gradient: Tensor, size: Tensor) -> Tensor:
        return self.norm.step(self, points, gradient, size)

    def random(self) -> Tensor:
        return self.project(self.centre + self.radius * self.norm.random(self.centre))


def check_inputs(inputs: Tensor, labels: Tensor | None = None, box: Box = PIXELS) -> None:
    """Refuse a batch whose radii would not mean what the caller thinks."""
    if not isinstance(inputs, Tensor):
        raise UserError(f"Images must be a tensor or an array, not a {type(inputs).__name__}.")
    if not inputs.is_floating_point():
        raise UserError("Images must be a floating-point tensor: divide 8-bit pixels by 255.")
    if inputs.ndim < 2 or len(inputs) == 0:
        raise UserError(f"Images must be a batch of at least one, not of shape {tuple(inputs.shape)}.")
    if labels is not None and (labels.shape != inputs.shape[:1] or labels.is_floating_point()):
        raise UserError(f"{len(inputs)} images need {len(inputs)} integer labels, one each.")
    low, high = torch.stack(inputs.detach().aminmax()).tolist()
    if not math.isfinite(low + high):
        raise UserError("The images hold NaN or an infinity.")
    if box is not None and (low < box[0] - _ROUNDING or high > box[1] + _ROUNDING):
        raise UserError(
            f"Pixels must lie in [{box[0]:g}, {box[1]:g}], but these span [{low:.3g}, {high:.3g}]. Put "
            "normalisation inside the network (lit_crdp.networks.Normalize), or pass box=None if these "
            "are not pixels."
        )


def check_labels(labels: Tensor, classes: int) -> None:
    low, high = torch.stack(labels.aminmax()).tolist()
    if low < 0 or high >= classes:
        raise UserError(f"Labels must lie between 0 and {classes - 1}, the network's classes.")
