"""The optimiser and its schedule."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from lit_crdp.errors import check_choice, check_number


@dataclass
class Optimization:
    """How the weights are updated. Warm-up keeps heavy noise from killing the ReLUs in the first steps.

    Args:
        kind: adamw, which is Adam without weight decay; or sgd, with Nesterov momentum 0.9.
        learning_rate: The peak rate.
        weight_decay: On every parameter.
        schedule: cosine or constant.
        warmup: The share of all steps over which the rate rises from zero.
        weight_averaging: The decay of a moving average of the weights, which is then validated and kept.
    """

    kind: str = "adamw"
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    schedule: str = "cosine"
    warmup: float = 0.1
    weight_averaging: float | None = None

    def __post_init__(self) -> None:
        self.kind = check_choice("optimizer.kind", self.kind, ("adamw", "sgd"))
        self.schedule = check_choice("optimizer.schedule", self.schedule, ("cosine", "constant"))
        check_number("optimizer.learning_rate", self.learning_rate, above=0)
        check_number("optimizer.weight_decay", self.weight_decay, at_least=0)
        check_number("optimizer.warmup", self.warmup, at_least=0, below=1)
        if self.weight_averaging is not None:
            check_number("optimizer.weight_averaging", self.weight_averaging, above=0, below=1)

    def optimizer(self, model: nn.Module, fused: bool) -> torch.optim.Optimizer:
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        rate, decay = self.learning_rate, self.weight_decay
        if self.kind == "sgd":
            return torch.optim.SGD(weights, rate, 0.9, weight_decay=decay, nesterov=True, fused=fused)
        return torch.optim.AdamW(weights, rate, weight_decay=decay, fused=fused)

    def rate_factor(self, step: int, steps: float) -> float:
        """The share of the peak rate at `step` of `steps`."""
        warmup_steps = self.warmup * steps if self.warmup else 0
        if step + 1 < warmup_steps:
            return (step + 1) / warmup_steps
        if self.schedule == "constant":
            return 1.0
        return (1 + math.cos(math.pi * max(step - warmup_steps, 0) / (steps - warmup_steps))) / 2
