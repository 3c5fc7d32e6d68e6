"""What an attacker may do: norms, and the ball of allowed points around each input."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_crdp.errors import UserError, check_choice

Box = tuple[float, float] | None
PIXELS = (0.0, 1.0)
_ROUNDING = 1e-5
_TINY = 1e-30


def per_row(values: Tensor, like: Tensor) -> Tensor:
    """One value for each row, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


class Norm(ABC):
    """The geometry of one norm. Every method works row by row on a batch."""

    name: str
    order: float

    def length(self, shift: Tensor) -> Tensor:
        return torch.linalg.vector_norm(shift.flatten(1), self.order, dim=1)

    def unit(self, shift: Tensor) -> Tensor:
        # Squares of the gradients of a confident network underflow unless they are rescaled first.
        shift = shift / per_row(shift.flatten(1).abs().amax(1), shift).clamp_min(_TINY)
        return shift / per_row(self.length(shift), shift).clamp_min(_TINY)

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """A step of length one that gains the most along `gradient`."""

    @abstractmethod
    def shrink(self, shift: Tensor, radius: float | Tensor) -> Tensor:
        """The closest shift of length at most `radius`."""

    @abstractmethod
    def random(self, like: Tensor) -> Tensor:
        """A random shift of length at most one."""


class Linf(Norm):
    name, order = "linf", math.inf

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def shrink(self, shift: Tensor, radius: float | Tensor) -> Tensor:
        return shift.clamp(-radius, radius)  # type: ignore[arg-type]

    def random(self, like: Tensor) -> Tensor:
        return torch.empty_like(like).uniform_(-1, 1)


class L2(Norm):
    name, order = "l2", 2

    def steepest(self, gradient: Tensor) -> Tensor:
        return self.unit(gradient)

    def shrink(self, shift: Tensor, radius: float | Tensor) -> Tensor:
        return shift * (radius / per_row(self.length(shift), shift).clamp_min(_TINY)).clamp_max(1)

    def random(self, like: Tensor) -> Tensor:
        return self.unit(torch.randn_like(like)) * per_row(like.new_empty(len(like)).uniform_(), like)


class L1(Norm):
    name, order = "l1", 1

    def steepest(self, gradient: Tensor) -> Tensor:
        size = gradient.abs()
        return self.unit(gradient * (size == per_row(size.flatten(1).amax(1), size)))

    def shrink(self, shift: Tensor, radius: float | Tensor) -> Tensor:
        """Soft thresholding at the level found by sorting (Duchi et al. 2008)."""
        sizes = shift.flatten(1).abs().sort(descending=True).values
        ranks = torch.arange(1, sizes.shape[1] + 1, device=shift.device)
        level = ((sizes.cumsum(1) - radius) / ranks).amax(1).clamp_min(0)
        return shift.sign() * (shift.abs() - per_row(level, shift)).clamp_min(0)

    def random(self, like: Tensor) -> Tensor:
        return self.unit(torch.randn_like(like)) * per_row(like.new_empty(len(like)).uniform_(), like)


NORMS: dict[str, Norm] = {norm.name: norm for norm in (L1(), L2(), Linf())}


def get_norm(name: str) -> Norm:
    return NORMS[check_choice("norm", name, NORMS)]


def radius_factor(source: str, target: str, dimension: int) -> float:
    """The radius of the largest `target` ball inside the unit `source` ball."""
    return min(1.0, dimension ** (1 / NORMS[target].order - 1 / NORMS[source].order))


@dataclass(frozen=True)
class Ball:
    """The points within `radius` of each row of `centre` that also lie in `box`."""

    centre: Tensor
    norm: Norm
    radius: float | Tensor
    box: Box = PIXELS

    def project(self, points: Tensor) -> Tensor:
        points = self.centre + self.norm.shrink(points - self.centre, self.radius)
        # The centre is in the box, so clamping moves no coordinate away from it.
        return points if self.box is None else points.clamp(*self.box)

    def random(self) -> Tensor:
        return self.project(self.centre + self.radius * self.norm.random(self.centre))


def check_inputs(inputs: Tensor, labels: Tensor | None = None, box: Box = PIXELS) -> None:
    """Refuse a batch whose radii would not mean what the caller thinks."""
    if not isinstance(inputs, Tensor) or not inputs.is_floating_point():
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
