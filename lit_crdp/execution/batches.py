"""How many rows to put through a network at once."""

from collections.abc import Callable

import torch
from torch import Tensor

from lit_crdp.execution.survey import Survey

# Values in a batch's widest activation: enough to fill a GPU, and few enough to stay in a CPU's cache.
_GPU_VALUES, _CPU_VALUES = 2**29, 2**21
_MOST_CPU_BYTES = 2**25  # glibc maps a larger block anew each time
_BYTES_FOR_A_WEIGHT = 8
_FEWEST_ROWS, _MOST_ROWS = 4, 2**16
_USUAL_WIDENING = 16  # of an input, assumed where the layers are hidden


def batch_rows(function: Callable[..., Tensor], *example: Tensor) -> int:
    """A power of two that suits `function`. It depends on shapes alone, so that results can be repeated."""
    return rows_for(Survey(function, *(value[:1] for value in example)), example[0])


def rows_for(survey: Survey, inputs: Tensor, weights: int = 0, precision: str = "float32") -> int:
    """Each batch reads all `weights`. Where they overflow a CPU's cache anyway, more rows share that cost."""
    widest = survey.widest if survey.saw_layers else max(survey.widest, _USUAL_WIDENING * inputs[0].numel())
    shared = min(_BYTES_FOR_A_WEIGHT * weights, _MOST_CPU_BYTES - 1) // getattr(torch, precision).itemsize
    budget = max(_CPU_VALUES, shared) if inputs.is_cpu else _GPU_VALUES
    rows = min(max(budget // widest, _FEWEST_ROWS), _MOST_ROWS)
    return 1 << (rows.bit_length() - 1)
