"""A first convolution and its pooling as one matrix product.

GPU convolutions are built for many input channels. With one or three they leave the matrix units idle, and
then write the largest activation of the network only for pooling to drop three quarters of it.
"""

import math
from collections.abc import Mapping
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

_MOST_CHANNELS = 4
_ALIGNMENT = 8  # matrix units read rows of this many values


class PooledConvolution(nn.Module):
    """`MaxPool2d(2)` of a convolution. A patch one pixel wider than the kernel gives a whole window."""

    kernels: Tensor
    biases: Tensor | None

    def __init__(self, convolution: nn.Conv2d, dtype: torch.dtype) -> None:
        super().__init__()
        # Not the layer itself, whose parameters are substituted while it runs.
        self._source = convolution.weight, convolution.bias
        (height, width), (above, beside) = convolution.kernel_size, map(int, convolution.padding)
        self._spare = 0 if (height + 1) * (width + 1) % _ALIGNMENT == 0 else -(width + 1) % _ALIGNMENT
        self._patch = height + 1, width + 1 + self._spare
        self._padding = beside, beside + self._spare, above, above
        rows, columns = 4 * convolution.out_channels, convolution.in_channels * math.prod(self._patch)
        self.register_buffer("kernels", convolution.weight.new_empty(rows, columns, dtype=dtype))
        self.register_buffer("biases", None if convolution.bias is None else self.kernels.new_empty(rows))
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> None:
        """Lay out the layer's current weights, once for all the steps of an attack."""
        (weight, bias), (height, width) = self._source, self._patch
        # The windows of the padded kernel are its four placements within a patch.
        placements = pad(weight, (1, 1 + self._spare, 1, 1)).unfold(2, height, 1).unfold(3, width, 1)
        self.kernels.copy_(placements.permute(2, 3, 0, 1, 4, 5).reshape(self.kernels.shape))
        if self.biases is not None and bias is not None:
            self.biases.view(4, -1).copy_(bias)

    def forward(self, images: Tensor) -> Tensor:
        images, (height, width) = pad(images.to(self.kernels.dtype), self._padding), self._patch
        patches = images.unfold(2, height, 2).unfold(3, width, 2).permute(0, 2, 3, 1, 4, 5)
        windows = linear(patches.flatten(3), self.kernels, self.biases).unflatten(3, (4, -1))
        pooled = windows.max(3).values if torch.is_grad_enabled() else windows.amax(3)
        return pooled.permute(0, 3, 1, 2)


def fusions(model: nn.Module, weights: Mapping[Tensor, Tensor]) -> dict[nn.Module, nn.Module]:
    """Stand-ins for each such pair in a Sequential, which may have a ReLU between the two.

    They compute in the precision of the layer's entry in `weights`, and only where that is a reduced one.
    """
    found: dict[nn.Module, nn.Module] = {}
    for parent in model.modules():
        if type(parent).forward is nn.Sequential.forward:
            for first, second in pairwise(layer for layer in parent.children() if type(layer) is not nn.ReLU):
                if type(first) is nn.Conv2d and _is_thin(first) and _halves(second):
                    dtype = weights.get(first.weight, first.weight).dtype
                    if dtype != first.weight.dtype:
                        found |= {first: PooledConvolution(first, dtype), second: nn.Identity()}
    return found


def _is_thin(layer: nn.Conv2d) -> bool:
    plain = (layer.stride, layer.dilation, layer.groups, layer.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
    return plain and layer.in_channels <= _MOST_CHANNELS and not isinstance(layer.padding, str)


def _halves(layer: nn.Module) -> bool:
    return repr(layer) == repr(nn.MaxPool2d(2))
