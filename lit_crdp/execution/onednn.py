"""oneDNN's kernels, which come with torch, on weights that are packed for them once.

torch's convolution packs its weight anew in every call, and its float32 matrix product goes to MKL, which
leaves the AVX-512 units of AMD's processors idle.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad, pixel_shuffle
from torch.nn.grad import conv2d_input

from lit_crdp.execution.fourier import Pair

_NO_ACTIVATION: tuple[str, list[float], str] = "none", [], ""
_BLOCK = 4


def has_onednn() -> bool:
    x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    return x86 and torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


class Packed(ABC):
    """An affine map. Gradients reach only its inputs."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias = weight, bias
        self._packed: Tensor | None = None

    def __call__(self, inputs: Tensor) -> Tensor:
        inputs = inputs.to(self.weight.dtype)
        return _WithGradient.apply(inputs, self) if inputs.requires_grad else self.run(inputs)

    @abstractmethod
    def run(self, inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def backward(self, gradient: Tensor, input_shape: torch.Size) -> Tensor: ...


class PackedLinear(Packed):
    def run(self, inputs: Tensor) -> Tensor:
        if self._packed is None:
            self._packed = torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous())
        return torch.ops.mkldnn._linear_pointwise(inputs, self._packed, self.bias, *_NO_ACTIVATION)

    def backward(self, gradient: Tensor, input_shape: torch.Size) -> Tensor:
        return self._transposed(gradient)

    @cached_property
    def _transposed(self) -> Packed:
        return PackedLinear(self.weight.T, None)


class PackedConvolution(Packed):
    """Its outputs are channels-last."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        padding: Pair,
        stride: Pair = (1, 1),
        dilation: Pair = (1, 1),
        groups: int = 1,
    ) -> None:
        super().__init__(weight, bias)
        self._geometry = padding, stride, dilation, groups
        self._margins = weight.shape[2] - 1 - padding[0], weight.shape[3] - 1 - padding[1]
        self.is_plain = (stride, dilation, groups) == ((1, 1), (1, 1), 1)

    def run(self, inputs: Tensor) -> Tensor:
        if self._packed is None:
            weight = self.weight.contiguous(memory_format=torch.channels_last)
            self._packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *self._geometry, inputs.shape)
        return torch.ops.mkldnn._convolution_pointwise(
            inputs, self._packed, self.bias, *self._geometry, *_NO_ACTIVATION
        )

    def backward(self, gradient: Tensor, input_shape: torch.Size) -> Tensor:
        if self.is_plain and min(self._margins) >= 0:
            if input_shape[1] == 1 and input_shape[2] % _BLOCK == input_shape[3] % _BLOCK == 0:
                return pixel_shuffle(self._transposed_in_blocks(gradient), _BLOCK)
            return self._transposed(gradient)
        padding, stride, dilation, groups = self._geometry
        return conv2d_input(input_shape, self.weight, gradient, stride, padding, dilation, groups)

    @cached_property
    def _transposed(self) -> Packed:
        return PackedConvolution(self.weight.flip(2, 3).transpose(0, 1), None, self._margins)

    @cached_property
    def _transposed_in_blocks(self) -> Packed:
        """One channel for each pixel of a block, since a lone channel leaves the vector units idle."""
        margins = [(before, _BLOCK - 1 - before) for before in range(_BLOCK)]
        shifted = [pad(self._transposed.weight, beside + above) for above in margins for beside in margins]
        return PackedConvolution(torch.cat(shifted), None, self._margins, (_BLOCK, _BLOCK))


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, kernel: Packed) -> Tensor:
        context.kernel, context.shape = kernel, inputs.shape
        return kernel.run(inputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.kernel.backward(gradients[0], context.shape), None
