"""2 x 2 max pooling on a CPU without the indices, which only gradients need and which slow torch down."""

from collections.abc import Collection
from functools import partial

from torch import Tensor, nn

from lit_crdp.execution.frozen import Forwards, is_unaltered


def halves(layer: nn.Module) -> bool:
    """Whether it is a plain `MaxPool2d(2)`, however its sizes are written."""
    if type(layer) is not nn.MaxPool2d or layer.ceil_mode or layer.return_indices:
        return False
    window = {2: (layer.kernel_size, layer.stride), 0: (layer.padding,), 1: (layer.dilation,)}
    return all(given in (size, (size, size)) for size, settings in window.items() for given in settings)


def poolings(model: nn.Module, left_alone: Collection[nn.Module]) -> Forwards:
    layers = (module for module in model.modules() if halves(module) and module not in left_alone)
    return {layer: partial(_pool, layer) for layer in layers if is_unaltered(layer)}


def _pool(layer: nn.Module, input: Tensor) -> Tensor:
    if input.requires_grad or input.ndim != 4 or min(input.shape[2:]) < 2 or not halves(layer):
        return type(layer).forward(layer, input)
    rows = input[:, :, :-1:2].maximum(input[:, :, 1::2])
    return rows[..., :-1:2].maximum(rows[..., 1::2])
