"""A model as a stack of draws, so that one loss serves networks, ensembles and noise."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_crdp.classifiers import Mixture, is_randomized
from lit_crdp.classifiers.base import shares_draws
from lit_crdp.voting import as_logits

Runner = Callable[[nn.Module, Tensor], Tensor]  # gives the module a copy, which it may change in place


def plainly(module: nn.Module, inputs: Tensor) -> Tensor:
    return module(inputs.clone())


def mixture_outermost(model: nn.Module) -> nn.Module:
    """Layers followed by a mixture, as the mixture of those layers followed by each member."""
    if type(model) is nn.Sequential and len(model) and isinstance(last := model[-1], Mixture):
        return Mixture([nn.Sequential(*model[:-1], member) for member in last.members], last.weights)
    return model


@dataclass(frozen=True)
class Draws:
    """Each of `members`, run `repeats` times. Members are enumerated, since sampling them only adds noise."""

    members: list[nn.Module]
    member_weights: Tensor | None
    repeats: int
    probabilities: bool = False  # whether a member gives probabilities, which are then read as logits

    @classmethod
    def of(cls, model: nn.Module, repeats: int) -> "Draws":
        """The members of a Mixture, or else the model itself; repeated only if they are randomized."""
        if not isinstance(model := mixture_outermost(model), Mixture):
            return cls([model], None, repeats if is_randomized(model) else 1)
        parts = [cls.of(member, repeats) for member in model.members]
        weights = [
            weight[None] if part.member_weights is None else weight * part.member_weights
            for weight, part in zip(model.weights, parts, strict=True)
        ]
        members = [member for part in parts for member in part.members]
        return cls(members, torch.cat(weights), max(part.repeats for part in parts))

    def __len__(self) -> int:
        return len(self.members) * self.repeats

    @property
    def weights(self) -> Tensor | None:
        if self.member_weights is None or self.repeats == 1:
            return self.member_weights
        return (self.member_weights / self.repeats)[:, None].expand(-1, self.repeats).flatten()

    @property
    def weights_if_any(self) -> tuple[Tensor, ...]:
        return () if self.weights is None else (self.weights,)

    def logits(self, points: Tensor, run: Runner = plainly) -> Tensor:
        """Shape (draws, rows, classes), with the draws of each member side by side."""
        stacks = [self._repeated(member, points, run) for member in self.members]
        outputs = stacks[0] if len(stacks) == 1 else torch.cat(stacks)
        return as_logits(outputs) if self.probabilities else outputs

    def _repeated(self, member: nn.Module, points: Tensor, run: Runner) -> Tensor:
        if self.repeats == 1:
            return run(member, points).unsqueeze(0)
        if shares_draws(member):
            return torch.stack([run(member, points) for _ in range(self.repeats)])
        return run(member, points.repeat(self.repeats, *[1] * (points.ndim - 1))).unflatten(
            0, (self.repeats, -1)
        )
