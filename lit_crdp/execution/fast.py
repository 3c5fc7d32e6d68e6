"""Run any network with reduced precision, frozen layers and channels-last weights, without changing it."""

import logging
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import chain
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks

from lit_crdp.errors import check_choice
from lit_crdp.execution.batches import rows_for
from lit_crdp.execution.cpu import is_avx2
from lit_crdp.execution.fingerprint import fingerprint
from lit_crdp.execution.frozen import Forwards, FrozenConvolution, FrozenLayer, frozen_layers
from lit_crdp.execution.fusion import fusions
from lit_crdp.execution.graphs import Outputs, Replayer, is_capturing
from lit_crdp.execution.layout import ChannelsLast, with_dense_tokens
from lit_crdp.execution.pooling import poolings
from lit_crdp.execution.rounding import agrees
from lit_crdp.execution.state import evaluating, random_bookmark, redirected, seeded
from lit_crdp.execution.survey import Survey
from lit_crdp.execution.watch import Watch

log = logging.getLogger(__name__)
GRADIENT_PRECISIONS = ("auto", "float32", "bfloat16")
PRECISIONS = (*GRADIENT_PRECISIONS, "float16")
_FEWEST_WEIGHTS_WORTH_TUNING = 20_000
_FEWEST_PROBE_ROWS, _MOST_PROBE_ROWS = 2, 16


def native_precision(device: torch.device, gradients: bool = True) -> str:
    """The reduced precision that the hardware computes in. Gradients would underflow in float16."""
    if device.type == "cuda":
        if not gradients:
            return "float16"
        with torch.cuda.device(device):
            return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float32"
    native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and not is_avx2()
    return "bfloat16" if native else "float32"


def _call(model: nn.Module, *inputs: Tensor) -> Tensor:
    return model(*inputs)


@dataclass
class _Tuning:
    """One way to run a model: other `forward`s for some of its layers, and a layout for its convolutions."""

    precision: str
    forwards: Forwards = field(default_factory=dict)
    channels_last: bool = False  # for the convolutions that are not frozen
    replayer: Replayer = field(default_factory=Replayer)

    @property
    def is_plain(self) -> bool:
        return not (self.forwards or self.channels_last)

    def run(self, model: nn.Module, *inputs: Tensor, call: Callable[..., Tensor] = _call) -> Tensor:
        device, reduced = inputs[0].device.type, self.precision != "float32"
        # Entering autocast takes as long as a small layer does.
        casts = reduced or torch.is_autocast_enabled(device)
        # Its cache of rounded weights would miss an edit through `.data`.
        dtype = getattr(torch, self.precision)
        autocast = torch.autocast(device, dtype, reduced, cache_enabled=False) if casts else nullcontext()
        # Gradient checkpointing, which works by these hooks, would repeat layers after the tuning left.
        guarded = torch.is_grad_enabled() and not self.is_plain
        guard = disable_saved_tensors_hooks("checkpointing") if guarded else nullcontext()
        layout = ChannelsLast() if self.channels_last else nullcontext()
        with autocast, guard, layout, redirected(self.forwards):
            logits = call(model, *inputs)
        return logits.float() if reduced else logits

    def make_plain(self) -> None:
        """In place, so that a cache hands out no tuning that has failed."""
        self.forwards, self.channels_last, self.replayer = {}, False, Replayer()

    @torch.no_grad()
    def refresh(self) -> None:
        for forward in self.forwards.values():
            if isinstance(forward, FrozenLayer):
                forward.refresh()


class Tunings(WeakKeyDictionary[nn.Module, tuple[Hashable, _Tuning]]):
    """Copies of weights and CUDA graphs for later calls, which live no longer than whoever holds this."""

    def __reduce__(self) -> tuple[type, tuple]:
        return type(self), ()

    def __deepcopy__(self, memo: object) -> "Tunings":
        return Tunings()


class FastModel:
    """A model as it is now, as a fast function from inputs to logits. Use it in evaluation mode.

    Gradients reach the inputs, which stay unchanged. With `precision="auto"`, reduced precision is used where
    the hardware has it and the logits of `example` agree with float32. A module keeps submodules in float32
    by listing them in its attribute `float32_parts`.
    """

    def __init__(
        self,
        model: nn.Module,
        *example: Tensor,
        precision: str = "auto",
        gradients: bool = True,
        cache: Tunings | None = None,
    ) -> None:
        precision = check_choice("precision", precision, GRADIENT_PRECISIONS if gradients else PRECISIONS)
        cache = Tunings() if cache is None else cache
        key = (precision, gradients, example[0].shape[1:], example[0].device, fingerprint(model))
        known_key, tuning = cache.get(model, (None, None))
        if tuning is None or known_key != key:
            tuning = _tune(model, example, precision, gradients)
            cache[model] = key, tuning
        else:
            tuning.refresh()
        self.model, self.precision, self._tuning = model, tuning.precision, tuning
        self._compiled: dict[int, Callable[..., Tensor]] = {}
        weights = (module._parameters for module in model.modules() if not tuning.is_plain)
        self._watch = Watch(*weights, *(module._buffers for module in tuning.forwards))

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self._run(self.model, inputs, self._compiled.get(len(inputs[0]), _call))

    def compile_for(self, *batch: Tensor) -> None:
        """Compile for batches of this size, which takes tens of seconds. If that fails, run as before."""
        # The noise still comes from torch's own generators, whose distributions the certificates assume.
        compiled = torch.compile(_call, dynamic=False, options={"fallback_random": True})
        try:
            self._tuning.run(self.model, *batch, call=compiled)
        except Exception as error:  # the compiler raises many types, also where the machine lacks a toolchain
            log.info("Running without torch.compile (%s).", type(error).__name__)
        else:
            self._compiled[len(batch[0])] = compiled

    def run(self, part: nn.Module, *inputs: Tensor) -> Tensor:
        """The logits of one of the model's submodules, such as a member of an ensemble."""
        return self._run(part, inputs, _call)

    def replay(self, key: Hashable, function: Callable[..., Outputs], *inputs: Tensor) -> Outputs:
        """`function(*inputs)`, from a CUDA graph where it can be. `key` names all else that it depends on."""
        return self._tuning.replayer(key, function, *inputs)

    def _run(self, part: nn.Module, inputs: Sequence[Tensor], call: Callable[..., Tensor]) -> Tensor:
        """The probe saw one path through the network. If the tuning fails on another, run without it."""
        tuning, device = self._tuning, inputs[0].device
        copies = [value.clone() for value in inputs]  # a network may change its inputs in place
        if tuning.is_plain or is_capturing(device):
            return tuning.run(part, *copies, call=call)
        # Fresh draws would count the path that failed too seldom. A gradient's draws are not counted.
        rewind = (lambda: None) if torch.is_grad_enabled() else random_bookmark(device)
        try:
            return tuning.run(part, *copies, call=call)
        except Exception as error:
            # A pass that stopped before it put its weights back has left another network.
            if isinstance(error, torch.OutOfMemoryError) or not self._watch.unchanged():
                raise
        rewind()
        logits = _Tuning(tuning.precision).run(part, *(value.clone() for value in inputs))
        tuning.make_plain()
        self._compiled.clear()
        return logits


@torch.no_grad()
def prefer_channels_last(model: nn.Module, example: Tensor) -> None:
    """Give the model's own weights the faster layout, unless its code cannot work with that."""
    try:
        with evaluating(model), seeded(example.device, "probe"):
            model.to(memory_format=torch.channels_last)(example)
    except RuntimeError:
        model.to(memory_format=torch.contiguous_format)


@torch.no_grad()
def _tune(model: nn.Module, example: Sequence[Tensor], precision: str, gradients: bool) -> _Tuning:
    device, automatic = example[0].device, precision == "auto"
    plain = _Tuning("float32" if automatic else precision)
    small = sum(weight.numel() for weight in model.parameters()) < _FEWEST_WEIGHTS_WORTH_TUNING
    if example[0].dtype != torch.float32 or small:
        return plain
    with seeded(device, "probe"):
        survey = Survey(model, *(value[:_FEWEST_PROBE_ROWS] for value in example))
    best = native_precision(device, gradients) if automatic else precision
    # A few rows show whether a tuning works. More are needed only to judge rounding.
    rows = min(rows_for(survey, example[0]) // 4, _MOST_PROBE_ROWS) if best != plain.precision else 0
    example = [value[: max(rows, _FEWEST_PROBE_ROWS)] for value in example]

    def probe(tuning: _Tuning, gradient: bool) -> Tensor:
        first, *others = (value.detach().clone() for value in example)
        with seeded(device, "probe"), torch.set_grad_enabled(gradient):
            logits = tuning.run(model, first.requires_grad_(gradient).clone(), *others)
            if logits.requires_grad:
                torch.autograd.grad(logits.sum(), first, allow_unused=True)
        return logits

    exact = survey.outputs if len(survey.outputs) == len(example[0]) else probe(plain, gradient=False)
    for candidate in dict.fromkeys([best, plain.precision]):
        for tuning in _tunings(model, survey, candidate, device):
            try:
                logits = probe(tuning, gradients)
            except Exception:  # such as `view` on a channels-last tensor
                continue
            if agrees(logits, exact, candidate, chosen=not automatic):
                return tuning
    return plain


def _tunings(model: nn.Module, survey: Survey, precision: str, device: torch.device) -> Iterator[_Tuning]:
    """The ways to run in one precision, fastest first."""
    dtype = getattr(torch, precision)
    parts = chain.from_iterable(getattr(module, "float32_parts", ()) for module in model.modules())
    kept = {module for part in parts for module in part.modules()}

    if device.type == "cuda" and dtype != torch.float32 and (fused := fusions(model, kept)):
        yield _Tuning(precision, fused, channels_last=True)
    dense = with_dense_tokens(model) if device.type == "cpu" and dtype != torch.float32 else {}
    if survey.saw_convolutions:
        frozen = frozen_layers(model, survey, dtype, torch.channels_last, kept)
        pools = poolings(model, kept) if device.type == "cpu" else {}
        # A frozen convolution's outputs hand their layout on to the other convolutions.
        spreads = any(isinstance(forward, FrozenConvolution) for forward in frozen.values())
        yield _Tuning(precision, dense | frozen | pools, channels_last=not spreads)
    if forwards := dense | frozen_layers(model, survey, dtype, torch.contiguous_format, kept):
        yield _Tuning(precision, forwards)
    yield _Tuning(precision)
