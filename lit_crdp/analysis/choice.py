"""A classifier that an analysis derives from a randomized one, as plain data."""

from dataclasses import dataclass

from torch import nn

from lit_crdp.classifiers import Mixture, derandomize, is_finite_mixture
from lit_crdp.classifiers.smoothed import SAMPLES
from lit_crdp.errors import UserError


@dataclass(frozen=True)
class Choice:
    """Other `weights` for a model's members, a `threshold` on its class probabilities, or both."""

    weights: list[float] | None = None
    threshold: float | None = None
    positive_class: int | None = None
    samples: int = SAMPLES
    seed: int = 0

    def build(self, model: nn.Module) -> nn.Module:
        """Members without weight are left out. One member alone is its own mixture, and its own vote."""
        if self.weights is not None:
            if not is_finite_mixture(model) or len(model.members) != len(self.weights):
                raise UserError(f"These weights are for an ensemble of {len(self.weights)} members.")
            drawn = [index for index, weight in enumerate(self.weights) if weight > 0]
            if len(drawn) == 1:
                return model.members[drawn[0]]
            model = Mixture(
                [model.members[index] for index in drawn], [self.weights[index] for index in drawn]
            )
        if self.threshold is None:
            return model
        return derandomize(model, self.threshold, self.positive_class, self.samples, self.seed)

    @property
    def name(self) -> str:
        """The same for all choices that build the same classifier."""
        weights = self.weights or []
        if sum(weight > 0 for weight in weights) == 1:
            return f"member {weights.index(max(weights))}"
        source = f"the mixture {' '.join(f'{weight:.6g}' for weight in weights)}" if weights else "the draws"
        return source if self.threshold is None else f"threshold {self.threshold:g} of {source}"
