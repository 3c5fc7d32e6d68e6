"""What every classifier of this package tells attacks and the certifier about itself."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from lit_crdp.errors import NonFiniteOutput, NotCertifiable
from lit_crdp.noise import Guarantee
from lit_crdp.voting import ABSTAIN


class Classifier(nn.Module, ABC):
    """A module from pixels to logits. If it is randomized, every call is a fresh draw."""

    randomized = True
    abstains = False  # if so, one more logit after the classes stands for an abstention
    adds_input_noise = False
    shares_draws = False  # if so, the rows of one batch are not independent
    fixes_draws = False  # if so, the randomized classifiers inside repeat their draws in every call

    def forward(self, inputs: Tensor) -> Tensor:
        return self.draw(*self.prepare(inputs))

    def prepare(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """The work that all draws for an input share, as tensors with one row for each input."""
        return (inputs,)

    @abstractmethod
    def draw(self, *prepared: Tensor) -> Tensor:
        """Logits for one draw on each prepared row."""

    @abstractmethod
    def guarantee(self, example: Tensor) -> Guarantee:
        """The guarantee for inputs shaped like the batch `example`, or a NotCertifiable error."""


def _has(model: nn.Module, trait: str) -> bool:
    return any(isinstance(module, Classifier) and getattr(module, trait) for module in model.modules())


def is_randomized(model: nn.Module) -> bool:
    if isinstance(model, Classifier) and (model.randomized or model.fixes_draws):
        return not model.fixes_draws
    return any(is_randomized(child) for child in model.children())


def has_input_noise(model: nn.Module) -> bool:
    return _has(model, "adds_input_noise")


def abstains(model: nn.Module) -> bool:
    return _has(model, "abstains")


def shares_draws(model: nn.Module) -> bool:
    return _has(model, "shares_draws")


def answers(model: nn.Module, logits: Tensor) -> Tensor:
    """The label for each row of the model's logits, or ABSTAIN."""
    check_finite(logits.isfinite().all())
    labels = logits.argmax(-1)
    return torch.where(labels == logits.shape[-1] - 1, ABSTAIN, labels) if abstains(model) else labels


def check_finite(finite: Tensor | bool) -> None:
    if not finite:
        raise NonFiniteOutput("The network gave non-finite logits, which would have counted as class 0.")


def guarantee_of(model: nn.Module, example: Tensor) -> Guarantee:
    """The model's guarantee, provided that the rows of a batch are independent draws."""
    if not isinstance(model, Classifier):
        raise NotCertifiable(
            f"{type(model).__name__} adds no noise, so it has no certificate. "
            "Wrap it as Noisy(network, Noise(...)), or use the CRDP defense."
        )
    if shares_draws(model):
        raise NotCertifiable(
            "Weight noise gives no certificate: a batch shares it, so counts are not independent."
        )
    return model.guarantee(example)
