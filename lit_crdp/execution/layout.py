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


def with_dense_tokens(model: nn.Module) -> Forwards:
    """A `forward` for linear and attention layers under autocast on a CPU.

    There, torch copies a rounded weight once for each row of tokens that are not contiguous.
    """
    forwards: Forwards = {}
    for layer in model.modules():
        if type(layer) is nn.Linear and is_unaltered(layer):
            forwards[layer] = partial(_map, layer)
        elif type(layer) is nn.MultiheadAttention and layer.batch_first and is_unaltered(layer):
            forwards[layer] = partial(_attend, layer)
    return forwards


def _map(layer: nn.Linear, input: Tensor) -> Tensor:
    return nn.Linear.forward(layer, input.contiguous())


def _attend(
    layer: nn.MultiheadAttention, query: Tensor, key: Tensor, value: Tensor, *rest: Any, **options: Any
) -> Any:
    # torch puts the tokens first, and knows self-attention by the identity of its inputs.
    moved = {
        one: one.transpose(0, 1).contiguous().transpose(0, 1) for one in dict.fromkeys([query, key, value])
    }
    return nn.MultiheadAttention.forward(layer, moved[query], moved[key], moved[value], *rest, **options)
