"""What a CPU needs to run any network faster: memory that stays mapped, and two better kernels."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d
from torch.overrides import TorchFunctionMode

from lit_crdp.execution.fourier import FourierConvolution, Pair, saves_work

FEWEST_FOURIER_ROWS = 16


@cache
def keep_freed_memory() -> None:
    """Stop glibc from unmapping each batch's memory, which then costs as much to map again as to compute.

    It keeps blocks up to the size of the largest one freed so far, to a limit of 32 MiB (see mallopt(3)).
    """
    torch.empty(2**25 - 2**16, dtype=torch.uint8, device="cpu")


def is_avx2() -> bool:
    """Whether torch computes with AVX2, for want of AVX-512 or because it was told to."""
    return torch.backends.cpu.get_cpu_capability() == "AVX2"


class CpuKernels(TorchFunctionMode):
    """Replaces calls, so it serves modules and functional code alike. Only `weights` get a spectrum."""

    def __init__(self, weights: Iterable[Tensor]) -> None:
        super().__init__()
        # With AVX-512, the plain convolution is as fast.
        self._fourier: dict[Tensor, FourierConvolution | None] = {
            weight: None for weight in weights if weight.dtype == torch.float32 and is_avx2()
        }

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, result = kwargs or {}, None
        if func is torch.conv2d:
            result = self._convolve(*args, **kwargs)
        elif func is max_pool2d or func is torch.max_pool2d:
            result = _pool(*args, **kwargs)
        return func(*args, **kwargs) if result is None else result

    def _convolve(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Tensor | None:
        if weight not in self._fourier or input.ndim != 4 or len(input) < FEWEST_FOURIER_ROWS:
            return None
        plain = (_pair(stride), _pair(dilation), groups) == ((1, 1), (1, 1), 1)
        if not plain or isinstance(padding, str) or weight.requires_grad or torch.is_autocast_enabled("cpu"):
            return None
        problem = weight, (input.shape[2], input.shape[3]), _pair(padding)
        if not saves_work(*problem):
            return None
        fourier = self._fourier[weight]
        if fourier is None or not fourier.serves(*problem):
            fourier = self._fourier[weight] = FourierConvolution(*problem)
        return fourier(input, bias)


def _pair(value: int | Sequence[int]) -> Pair:
    return (value[0], value[-1]) if isinstance(value, Sequence) else (value, value)


def _pool(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Tensor | None:
    """2 x 2 pooling without the indices, which only a gradient needs and which take most of torch's time."""
    window = [_pair(value) for value in (kernel_size, stride or kernel_size, padding, dilation)]
    if window != [(2, 2), (2, 2), (0, 0), (1, 1)] or ceil_mode or return_indices or input.requires_grad:
        return None
    if input.ndim != 4 or min(input.shape[2:]) < 2 or input.stride(1) != 1:
        return None
    rows = input[:, :, :-1:2].maximum(input[:, :, 1::2])
    return rows[..., :-1:2].maximum(rows[..., 1::2])
