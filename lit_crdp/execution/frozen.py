"""Convolutions and linear layers on a CPU, whose weights are folded, rounded and packed once for a job.

Each call compares the layer's weights with those that were frozen. A GPU would have to wait for that answer.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.overrides import has_torch_function_unary

from lit_crdp.execution.cpu import is_avx2
from lit_crdp.execution.fourier import FEWEST_ROWS, FourierConvolution, Pair, saves_work
from lit_crdp.execution.onednn import PackedConvolution, PackedLinear, has_onednn
from lit_crdp.execution.survey import Survey
from lit_crdp.execution.watch import Watch

Forwards = dict[nn.Module, Callable[..., Any]]
# Of a linear layer, below which freezing costs more than it saves. In bfloat16, torch calls oneDNN anyway.
_FEWEST_PACKED_WEIGHTS = {torch.float32: 2**15, torch.bfloat16: 2**19}


class FrozenLayer(ABC):
    """A layer's `forward`, on copies of its weights in the form that runs fastest."""

    _bias_dtype: torch.dtype | None = None

    def __init__(self, layer: nn.Conv2d | nn.Linear, dtype: torch.dtype, layout: torch.memory_format) -> None:
        self.layer, self._dtype, self._layout = layer, dtype, layout
        self._has_kernels = _has_kernels(layer, layout)
        self.refresh()

    def refresh(self) -> None:
        """Freeze the layer's current weights."""
        self._watch, (weight, bias) = Watch(self.layer._parameters), self._current_weights()
        self.weight = weight.to(self._dtype, memory_format=self._layout, copy=True)
        self.bias = None if bias is None else bias.to(self._bias_dtype or self._dtype, copy=True)
        self._reset_kernels()

    def __call__(self, input: Tensor) -> Any:
        dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else input.dtype
        # The network may choose a precision of its own for this part, or change its weights.
        if dtype != self._dtype or not self._is_current():
            return type(self.layer).forward(cast(Any, self.layer), input)
        return self._run(input)

    def _is_current(self) -> bool:
        return self._watch.unchanged()

    def _run(self, inputs: Tensor) -> Any:
        # Attacks that watch a network's calls know only torch's usual functions.
        on_kernels = self._has_kernels and not has_torch_function_unary(inputs) and inputs.numel()
        return self._on_cpu_kernels(inputs) if on_kernels else self._usual(inputs)

    def _current_weights(self) -> tuple[Tensor, Tensor | None]:
        return self.layer.weight, self.layer.bias

    @abstractmethod
    def _reset_kernels(self) -> None: ...

    @abstractmethod
    def _usual(self, inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def _on_cpu_kernels(self, inputs: Tensor) -> Tensor: ...


class FrozenLinear(FrozenLayer):
    def _reset_kernels(self) -> None:
        self._packed = PackedLinear(self.weight, self.bias)

    def _usual(self, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, self.weight, self.bias)

    def _on_cpu_kernels(self, inputs: Tensor) -> Tensor:
        if inputs.ndim == 2:
            return self._packed(inputs)
        # The kernel would reshape too, but autograd forbids changing such a view of its result in place.
        return self._packed(inputs.reshape(-1, inputs.shape[-1])).view(*inputs.shape[:-1], -1)


class FrozenConvolution(FrozenLayer):
    layer: nn.Conv2d

    def __init__(self, layer: nn.Conv2d, dtype: torch.dtype, layout: torch.memory_format) -> None:
        super().__init__(layer, dtype, layout)
        # With AVX-512, the plain convolution is as fast.
        self._may_transform = self._packed.is_plain and dtype == torch.float32 and is_avx2()

    def _reset_kernels(self) -> None:
        layer: Any = self.layer
        self._packed = PackedConvolution(
            self.weight, self.bias, layer.padding, layer.stride, layer.dilation, layer.groups
        )
        self._fourier: dict[Pair, FourierConvolution] = {}

    def _usual(self, inputs: Tensor) -> Tensor:
        return self.layer._conv_forward(inputs, self.weight, self.bias)

    def _on_cpu_kernels(self, inputs: Tensor) -> Tensor:
        if inputs.ndim != 4:
            return self._usual(inputs)
        size, padding = cast(Pair, inputs.shape[2:]), cast(Pair, self.layer.padding)
        if self._may_transform and len(inputs) >= FEWEST_ROWS and saves_work(self.weight, size, padding):
            if size not in self._fourier:
                self._fourier[size] = FourierConvolution(self.weight, self.bias, size, padding)
            return self._fourier[size](inputs)
        return self._packed(inputs)


@dataclass
class _Normalised:
    """An output on its way to the batch norm that it already includes.

    It is no tensor, so that any other use of it fails, and the call is repeated without frozen layers.
    """

    values: Tensor
    norm: nn.BatchNorm2d
    watch: Watch


class FoldedConvolution(FrozenConvolution):
    """A convolution and the batch norm after it, as one convolution."""

    # The shift can be large, and its rounding would move every place of a channel the same way.
    _bias_dtype = torch.float32

    def __init__(
        self, layer: nn.Conv2d, norm: nn.BatchNorm2d, dtype: torch.dtype, layout: torch.memory_format
    ) -> None:
        self.norm = norm
        super().__init__(layer, dtype, layout)

    def refresh(self) -> None:
        super().refresh()
        self._norm_watch = Watch(self.norm._parameters, self.norm._buffers)

    def _is_current(self) -> bool:
        return super()._is_current() and self._norm_watch.unchanged()

    def _current_weights(self) -> tuple[Tensor, Tensor | None]:
        norm, bias = self.norm, self.layer.bias
        assert norm.running_mean is not None and norm.running_var is not None
        gain = (norm.running_var + norm.eps).rsqrt()
        gain = gain if norm.weight is None else gain * norm.weight
        shift = gain * (-norm.running_mean if bias is None else bias - norm.running_mean)
        shift = shift if norm.bias is None else shift + norm.bias
        return self.layer.weight * gain[:, None, None, None], shift

    def _run(self, inputs: Tensor) -> Any:
        return _Normalised(super()._run(inputs), self.norm, self._norm_watch)


def _normalise(norm: nn.BatchNorm2d, input: Any) -> Tensor:
    if (
        isinstance(input, _Normalised)
        and input.norm is norm
        and not norm.training
        and input.watch.unchanged()
    ):
        return input.values
    return nn.BatchNorm2d.forward(norm, input)


def frozen_layers(
    model: nn.Module,
    survey: Survey,
    dtype: torch.dtype,
    layout: torch.memory_format,
    left_alone: Collection[nn.Module],
) -> Forwards:
    """A `forward` for each plain layer that was seen in use, and whose weights served nothing else."""
    modules = [module for module in model.modules() if module not in left_alone and is_unaltered(module)]
    norms: dict[Tensor | None, nn.BatchNorm2d] = {
        module.running_mean: module
        for module in modules
        if type(module) is nn.BatchNorm2d
        and module.running_mean is not None
        and not module.training
        and survey.only_in({"batch_norm"}, chain(module.parameters(), module.buffers()))
    }
    forwards: Forwards = {}
    for layer in modules:
        plain = type(layer) in (nn.Linear, nn.Conv2d) and layer._parameters.keys() == {"weight", "bias"}
        if not plain or not all(one.is_cpu and survey.serves_layers(one) for one in layer.parameters()):
            continue
        if isinstance(layer, nn.Linear):
            if has_onednn() and layer.weight.numel() >= _FEWEST_PACKED_WEIGHTS.get(dtype, math.inf):
                forwards[layer] = FrozenLinear(layer, dtype, torch.contiguous_format)
        elif isinstance(layer, nn.Conv2d) and _pads_with_zeros(layer):
            keeps_the_shift = dtype != torch.bfloat16 or _has_kernels(layer, layout)
            if keeps_the_shift and (norm := norms.get(survey.norm_after(layer.weight))):
                forwards[layer] = FoldedConvolution(layer, norm, dtype, layout)
                forwards[norm] = partial(_normalise, norm)
            else:
                forwards[layer] = FrozenConvolution(layer, dtype, layout)
    return forwards


def _has_kernels(layer: nn.Conv2d | nn.Linear, layout: torch.memory_format) -> bool:
    """A packed convolution always gives channels-last outputs."""
    takes_layout = isinstance(layer, nn.Linear) or layout == torch.channels_last
    return has_onednn() and takes_layout


def _pads_with_zeros(layer: nn.Conv2d) -> bool:
    return layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


def is_unaltered(module: nn.Module) -> bool:
    """No hooks, and no weights of a special kind, such as quantised ones."""
    hooks = module._forward_hooks, module._forward_pre_hooks, module._backward_hooks
    kinds = {(type(weight), weight.dtype) for weight in module.parameters(recurse=False)}
    return not any(hooks) and "forward" not in vars(module) and kinds <= {(nn.Parameter, torch.float32)}
