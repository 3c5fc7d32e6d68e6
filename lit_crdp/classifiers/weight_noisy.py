"""Noise on the weights."""

import torch
from torch import Tensor, nn

from lit_crdp.classifiers.base import Classifier
from lit_crdp.errors import NotCertifiable, UserError
from lit_crdp.execution import substituted
from lit_crdp.noise import Guarantee, Noise


class WeightNoisy(Classifier):
    """A network whose every parameter gets fresh noise in each call. One draw serves the whole batch."""

    shares_draws = True

    def __init__(self, network: nn.Module, noise: Noise) -> None:
        super().__init__()
        if noise.privacy_epsilon is not None or noise.placement != "input" or noise.clamp:
            raise UserError("Weight noise takes only noise.kind and noise.scale.")
        self.network, self.noise = network, noise

    @property
    def float32_parts(self) -> list[nn.Module]:
        return [self.network]

    def draw(self, *prepared: Tensor) -> Tensor:
        weights = {weight: self.perturb(weight) for weight in self.network.parameters()}
        with substituted(self.network, weights):
            return self.network(*prepared)

    def perturb(self, weight: Tensor) -> Tensor:
        return torch.add(weight, self.noise.distribution.sample(weight), alpha=self.noise.scale)

    def guarantee(self, example: Tensor) -> Guarantee:
        raise NotCertifiable("Weight noise gives no certificate. Measure it with `attack` or `analyze`.")
