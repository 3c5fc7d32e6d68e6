"""Faster memory layouts that need no copies of weights, for a GPU and for layers that are not frozen."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from lit_crdp.execution.frozen import Forwards, is_unaltered

_EXPORTED_CONVOLUTION = torch.ops.aten.conv2d.default


class ChannelsLast(TorchFunctionMode):
    """Converts each convolution's weight as it is used, so that every edit of it takes effect."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (func is torch.conv2d or func is _EXPORTED_CONVOLUTION) and len(args) > 1:
            args = (args[0], args[1].to(memory_format=torch.channels_last), *args[2:])
        return func(*args, **(kwargs or {}))


def attentions(model: nn.Module) -> Forwards:
    """torch puts the tokens first by a view, and under autocast then copies the weights for each token."""
    layers = (module for module in model.modules() if type(module) is nn.MultiheadAttention)
    return {layer: partial(_attend, layer) for layer in layers if layer.batch_first and is_unaltered(layer)}


def _attend(
    layer: nn.MultiheadAttention, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any
) -> Any:
    # One copy for each tensor, since torch knows self-attention by their identity.
    moved = {
        one: one.transpose(0, 1).contiguous().transpose(0, 1) for one in dict.fromkeys([query, key, value])
    }
    return nn.MultiheadAttention.forward(layer, moved[query], moved[key], moved[value], *rest, **options)
