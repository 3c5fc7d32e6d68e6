"""Projected gradient descent (Madry et al. 2018)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_crdp.attacks.losses import LOSSES
from lit_crdp.classifiers import is_randomized
from lit_crdp.errors import check_choice, check_count, check_number
from lit_crdp.execution import FastModel, evaluating
from lit_crdp.threat import PIXELS, Ball, Box, check_inputs, get_norm


@dataclass
class PGD:
    """Steepest ascent on the loss, projected on the ball after each step.

    Args:
        norm: linf or l2.
        radius: In pixel units.
        steps: Gradient steps.
        step_size: By default 2.5 * radius / steps, which can cross the ball.
        random_start: Start at a random point of the ball.
        draws: Draws of a randomized model that each gradient averages.
        loss: expected, the mean loss of the draws; or vote, the loss of their mean softmax.
    """

    norm: str = "linf"
    radius: float = 0.3
    steps: int = 40
    step_size: float | None = None
    random_start: bool = True
    draws: int = 8
    loss: str = "expected"
    box: Box = PIXELS

    def __post_init__(self) -> None:
        self.norm = get_norm(self.norm).name
        self.loss = check_choice("attack.loss", self.loss, LOSSES)
        check_number("attack.radius", self.radius, at_least=0)
        check_count("attack.steps", self.steps, at_least=0)
        check_count("attack.draws", self.draws)
        if self.step_size is not None:
            check_number("attack.step_size", self.step_size, above=0)

    def __call__(self, model: nn.Module, images: Tensor, labels: Tensor, precision: str = "auto") -> Tensor:
        check_inputs(images, labels, self.box)
        return self.perturb(model, images, labels, precision)

    def perturb(
        self, model: nn.Module, images: Tensor, targets: Tensor, precision: str, strength: float = 1.0
    ) -> Tensor:
        """For training: no checks and no wait for the device. `strength` scales the radius and the step."""
        draws = self.draws if is_randomized(model) else 1
        step_size = self.step_size or 2.5 * self.radius / max(self.steps, 1)
        norm, loss = get_norm(self.norm), LOSSES[self.loss]

        def attack(images: Tensor, targets: Tensor, strength: Tensor) -> tuple[Tensor]:
            ball, step = Ball(images, norm, strength * self.radius, self.box), strength * step_size
            points = ball.random() if self.random_start else images.clone()
            for _ in range(self.steps):
                with torch.enable_grad():
                    points.requires_grad_()
                    copies = points.expand(draws, *points.shape).flatten(0, 1)
                    value = loss(fast(copies).unflatten(0, (draws, -1)), targets)
                    (gradient,) = torch.autograd.grad(value.sum(), points)
                points = ball.project(torch.addcmul(points.detach(), norm.steepest(gradient), step))
            return (points,)

        with evaluating(model), torch.no_grad():
            fast = FastModel(model, images, precision=precision)
            return fast.replay(repr(self), attack, images.detach(), targets, images.new_full((), strength))[0]
