"""Upper bounds on how far a linear layer stretches its input, in l1 and in l2.

Every bound is from above (an estimate from below, such as power iteration, would be unsound), is
differentiable in the weights, and never waits for the device.
"""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_crdp.networks.preprocessing import Resize

_SQUARINGS = 10


class Sensitivity(NamedTuple):
    l1: Tensor
    l2: Tensor

    def then(self, l1: Tensor | float, l2: Tensor | float) -> "Sensitivity":
        """Bounds of consecutive stages multiply."""
        return Sensitivity(self.l1 * l1, self.l2 * l2)


def spectral_bound(matrices: Tensor) -> Tensor:
    """The largest singular value among `matrices`, from above and within 0.2%.

    Gram iteration (Delattre et al. 2023): the Frobenius norm of a high power of the Gram matrix.
    """
    rows, columns = matrices.shape[-2:]
    gram = matrices.mH @ matrices if columns <= rows else matrices @ matrices.mH
    log_bound = torch.zeros((), dtype=torch.float64, device=matrices.device)
    for squarings in range(1 if min(rows, columns) == 1 else _SQUARINGS + 1):
        size = torch.linalg.matrix_norm(gram, keepdim=True).clamp_min(1e-100)
        log_bound = log_bound + size.log() / 2 ** (squarings + 1)
        gram = (gram / size) @ (gram / size)
    return log_bound.max().exp()


def linear_sensitivity(layer: nn.Linear) -> Sensitivity:
    weight = layer.weight.double()
    return Sensitivity(weight.abs().sum(0).max(), spectral_bound(weight))


def convolution_sensitivity(
    layer: nn.Conv2d, batch_norm: nn.BatchNorm2d | None, image_size: tuple[int, ...]
) -> Sensitivity:
    """For a zero-padded convolution and the evaluation-mode batch norm after it.

    A stride becomes more input channels. The result is part of a circular convolution on a grid too large
    to wrap around, whose singular values are those of the kernel's Fourier transform (Sedghi et al. 2019).
    """
    kernel = layer.weight.double()
    if batch_norm is not None:
        assert batch_norm.running_var is not None
        deviation = (batch_norm.running_var.double() + batch_norm.eps).sqrt()
        gain = (1 if batch_norm.weight is None else batch_norm.weight) / deviation
        kernel = kernel * gain.reshape(-1, 1, 1, 1)
    (down, across), (height, width) = layer.stride, layer.kernel_size
    kernel = nn.functional.pad(kernel, (0, -width % across, 0, -height % down))
    kernel = torch.cat([kernel[..., i::down, j::across] for i in range(down) for j in range(across)], dim=1)
    sides = zip(image_size, layer.stride, kernel.shape[2:], strict=True)
    spectrum = torch.fft.rfft2(kernel, [math.ceil(side / stride) + taps for side, stride, taps in sides])
    return Sensitivity(kernel.abs().sum((0, 2, 3)).max(), spectral_bound(spectrum.permute(2, 3, 0, 1)))


def resize_sensitivity(layer: Resize, image_size: tuple[int, ...]) -> tuple[float, float]:
    """Exact: bilinear resizing is one matrix along the rows and another along the columns."""
    down, across = (_stretch(side, layer.size, layer.align_corners) for side in image_size)
    return down[0] * across[0], down[1] * across[1]


@cache
def _stretch(before: int, after: int, align_corners: bool) -> tuple[float, float]:
    basis = torch.eye(before, dtype=torch.float64).unsqueeze(0)
    images = nn.functional.interpolate(basis, after, mode="linear", align_corners=align_corners)[0]
    return images.sum(1).max().item(), torch.linalg.matrix_norm(images, 2).item()
