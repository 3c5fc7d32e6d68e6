"""torchmetrics metrics over certificates. Each is updated with predictions, radii and labels."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric

from lit_crdp.certification import is_certified, scored_radius
from lit_crdp.voting import ABSTAIN


class _MeanOverImages(Metric):
    full_state_update = False
    is_differentiable = False
    total: Tensor
    images: Tensor

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.add_state("total", torch.zeros((), dtype=torch.float64), dist_reduce_fx="sum")
        self.add_state("images", torch.zeros((), dtype=torch.long), dist_reduce_fx="sum")

    @abstractmethod
    def score(self, prediction: Tensor, radius: Tensor, labels: Tensor) -> Tensor: ...

    def update(self, prediction: Tensor, radius: Tensor, labels: Tensor) -> None:
        self.total += self.score(prediction, radius, labels).sum().to(self.total)
        self.images += len(labels)

    def compute(self) -> Tensor:
        return self.total / self.images


class CertifiedAccuracy(_MeanOverImages):
    """The share of images that are answered, right, and certified at `radius` or beyond."""

    higher_is_better = True

    def __init__(self, radius: float, **options: Any) -> None:
        super().__init__(**options)
        self.radius = radius

    def score(self, prediction: Tensor, radius: Tensor, labels: Tensor) -> Tensor:
        return is_certified(prediction, radius, labels, self.radius)


class AverageCertifiedRadius(_MeanOverImages):
    """The mean radius, with zero for wrong answers and abstentions. It needs a fixed number of samples."""

    higher_is_better = True

    def score(self, prediction: Tensor, radius: Tensor, labels: Tensor) -> Tensor:
        return scored_radius(prediction, radius, labels)


class AbstentionRate(_MeanOverImages):
    """The share of images without an answer. It needs a fixed number of samples."""

    higher_is_better = False

    def score(self, prediction: Tensor, radius: Tensor, labels: Tensor) -> Tensor:
        return prediction == ABSTAIN
