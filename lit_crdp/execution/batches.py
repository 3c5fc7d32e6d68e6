"""How many rows to put through a network at once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Values in a batch's widest activation: enough to fill a GPU, and few enough to stay in a CPU's cache.
_GPU_VALUES, _CPU_VALUES = 2**29, 2**22
_FEWEST_ROWS, _MOST_ROWS = 16, 2**16


class _WidestRow(TorchFunctionMode):
    values = 1

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, Tensor) and result.shape[:1] == (1,):
            self.values = max(self.values, result.numel())
        return result


@torch.no_grad()
def batch_rows(function: Callable[..., Tensor], *example: Tensor) -> int:
    """A power of two that suits `function`. It depends on shapes alone, so that results can be repeated."""
    with _WidestRow() as widest:
        function(*(value[:1].clone() for value in example))
    budget = _CPU_VALUES if example[0].is_cpu else _GPU_VALUES
    rows = min(max(budget // max(widest.values, example[0][0].numel()), _FEWEST_ROWS), _MOST_ROWS)
    return 1 << (rows.bit_length() - 1)
