"""Votes: from shares of classes, over ensemble members or over noise draws, to one answer."""

import torch
from torch import Tensor

from lit_crdp.errors import UserError, check_count, check_number

ABSTAIN = -1


def check_threshold(name: str, threshold: float | None, positive_class: int | None) -> None:
    if threshold is not None:
        check_number(name, threshold, at_least=0, below=1)
    if positive_class is not None:
        check_count("positive_class", positive_class, at_least=0, at_most=1)
        if threshold is None:
            raise UserError(f"positive_class belongs to the threshold vote: set {name} too.")


def decide(shares: Tensor, threshold: float | None = None, positive_class: int | None = None) -> Tensor:
    """The answer for each row of class shares. Ties go to the lowest class.

    Without a threshold, the plurality vote. With one, the top class if its share exceeds the threshold,
    or else ABSTAIN. With `positive_class` too, the binary rule of Gnecco-Heredia et al. (2023): that class
    if its share exceeds the threshold, or else the other.
    """
    if threshold is None:
        return shares.argmax(-1)
    if positive_class is None:
        return torch.where(shares.amax(-1) > threshold, shares.argmax(-1), ABSTAIN)
    if shares.shape[-1] != 2:
        raise UserError(
            f"positive_class needs two classes, not {shares.shape[-1]}. "
            "Make the task binary with data.classes or data.positive_classes."
        )
    return torch.where(shares[..., positive_class] > threshold, positive_class, 1 - positive_class)


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """Boolean rows. Unlike torch's version, this one accepts ABSTAIN and never waits for the device."""
    return labels.unsqueeze(-1) == torch.arange(classes, device=labels.device)


def sample_labels(logits: Tensor) -> Tensor:
    """One label for each row, drawn from its softmax."""
    passed = logits.softmax(-1).cumsum(-1) < torch.rand_like(logits[..., :1])
    return passed[..., :-1].sum(-1)
