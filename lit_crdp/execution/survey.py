"""What a network does with its tensors, found by watching one pass."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

LAYER_CALLS = frozenset({"conv2d", "linear"})


class Survey(TorchFunctionMode):
    """The calls that `function` makes on the batch `example`. Those inside TorchScript stay hidden.

    Attributes:
        outputs: What `function` gave.
        uses: For each tensor, the names of the functions that took it, unless they only asked for its form.
        widest: The most values that one row became.
        saw_layers: Whether the batch was seen to pass through a convolution or a linear map.
    """

    def __init__(self, function: Callable[..., Tensor], *example: Tensor) -> None:
        super().__init__()
        self.uses: defaultdict[Tensor, set[str]] = defaultdict(set)
        self._convolved: defaultdict[Tensor, list[Tensor]] = defaultdict(list)
        self._normalised_by: defaultdict[Tensor, set[Tensor]] = defaultdict(set)
        self.widest, self._rows = example[0][0].numel(), len(example[0])
        self.saw_layers = False
        copies = [value.detach().clone() for value in example]
        with torch.no_grad(), self:
            self.outputs = function(*copies)

    def __torch_function__(self, func: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if isinstance(result, int | torch.Size | torch.dtype | torch.device):
            return result
        # An exported program calls overloads, such as conv2d.default.
        name = getattr(func, "__name__", "").partition(".")[0]
        for tensor in _tensors([*args, *(kwargs or {}).values()]):
            self.uses[tensor].add(name)
        if name == "conv2d" and len(args) > 1:
            self._convolved[args[1]].append(result)
        elif name == "batch_norm" and len(args) > 1:
            self._normalised_by[args[0]].add(args[1])
        if isinstance(result, Tensor) and result.shape[:1] == (self._rows,):
            self.widest = max(self.widest, result.numel() // self._rows)
            self.saw_layers |= name in LAYER_CALLS
        return result

    def only_in(self, names: Iterable[str], tensors: Iterable[Tensor]) -> bool:
        """Whether no other function took any of `tensors`."""
        return all(self.uses[tensor].issubset(names) for tensor in tensors)

    @property
    def saw_convolutions(self) -> bool:
        return any(self._convolved.values())

    def norm_after(self, weight: Tensor) -> Tensor | None:
        """The running mean of the one batch norm, if any, that alone took this convolution's outputs."""
        outputs = self._convolved[weight]
        means = {mean for output in outputs for mean in self._normalised_by[output]}
        return means.pop() if len(means) == 1 and self.only_in({"batch_norm"}, outputs) else None

    def serves_layers(self, weight: Tensor) -> bool:
        """Whether `weight` was used, and only by convolutions and linear maps."""
        return bool(self.uses[weight]) and self.uses[weight] <= LAYER_CALLS


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)
