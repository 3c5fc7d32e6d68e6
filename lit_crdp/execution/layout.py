"""Channels-last convolutions without copies of the weights, for a GPU and for layers that are not frozen."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_EXPORTED_CONVOLUTION = torch.ops.aten.conv2d.default


class ChannelsLast(TorchFunctionMode):
    """Converts each convolution's weight as it is used, so that every edit of it takes effect."""

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (func is torch.conv2d or func is _EXPORTED_CONVOLUTION) and len(args) > 1:
            args = (args[0], args[1].to(memory_format=torch.channels_last), *args[2:])
        return func(*args, **(kwargs or {}))
