"""A first convolution and its pooling as one matrix product.

GPU convolutions are built for many input channels. With one or three they leave the matrix units idle, and
then write the largest activation of the network only for pooling to drop three quarters of it.
"""

from collections.abc import Collection
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, pad

from lit_crdp.execution.frozen import Forwards, is_unaltered
from lit_crdp.execution.pooling import halves

_MOST_CHANNELS = 4
_ALIGNMENT = 8  # matrix units read rows of this many values


class PooledConvolution(nn.Module):
    """`MaxPool2d(2)` of a convolution. A patch one pixel wider than the kernel gives a whole window."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution

    def forward(self, images: Tensor) -> Tensor:
        weight, bias = self.convolution.weight, self.convolution.bias
        (height, width), (above, beside) = weight.shape[2:], map(int, self.convolution.padding)
        spare = 0 if (height + 1) * (width + 1) % _ALIGNMENT == 0 else -(width + 1) % _ALIGNMENT
        # The windows of the padded kernel are its four placements within a patch.
        framed = pad(weight, (1, 1 + spare, 1, 1))
        kernels = framed.unfold(2, height + 1, 1).unfold(3, width + 1 + spare, 1).permute(2, 3, 0, 1, 4, 5)
        images = pad(images.to(weight.dtype), (beside, beside + spare, above, above))
        patches = images.unfold(2, height + 1, 2).unfold(3, width + 1 + spare, 2).permute(0, 2, 3, 1, 4, 5)
        biases = None if bias is None else bias.repeat(4)
        windows = linear(patches.flatten(3), kernels.flatten(3).flatten(0, 2), biases).unflatten(3, (4, -1))
        pooled = windows.max(3).values if torch.is_grad_enabled() else windows.amax(3)
        return pooled.permute(0, 3, 1, 2)


def fusions(model: nn.Module, left_alone: Collection[nn.Module]) -> Forwards:
    """A `forward` for each layer of each such pair in a Sequential, which may have a ReLU between the two."""
    found: Forwards = {}
    for parent in model.modules():
        if type(parent).forward is nn.Sequential.forward:
            for first, second in pairwise(layer for layer in parent.children() if type(layer) is not nn.ReLU):
                if (
                    type(first) is nn.Conv2d
                    and first not in left_alone
                    and _is_thin(first)
                    and halves(second)
                    and all(map(is_unaltered, (first, second)))
                ):
                    found |= {first: PooledConvolution(first), second: nn.Identity()}
    return found


def _is_thin(layer: nn.Conv2d) -> bool:
    plain = (layer.stride, layer.dilation, layer.groups, layer.padding_mode) == ((1, 1), (1, 1), 1, "zeros")
    return plain and layer.in_channels <= _MOST_CHANNELS and not isinstance(layer.padding, str)
