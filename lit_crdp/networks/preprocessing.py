"""Preprocessing as layers, so that networks take pixels and radii stay in pixel units."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lit_crdp.errors import check_number


class Normalize(nn.Module):
    """Subtract a mean and divide by a standard deviation, for each channel."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        for value in std:
            check_number("std", value, above=0)
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).reshape(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).reshape(-1, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Resize(nn.Module):
    """Bilinear resizing to `size` x `size`."""

    def __init__(self, size: int, align_corners: bool = False) -> None:
        super().__init__()
        self.size, self.align_corners = size, align_corners

    def forward(self, images: Tensor) -> Tensor:
        return nn.functional.interpolate(images, self.size, mode="bilinear", align_corners=self.align_corners)
