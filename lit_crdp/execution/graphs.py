"""CUDA graphs: replay a function's kernels without the cost of launching each one."""

import gc
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from weakref import WeakSet

import torch
from torch import Tensor

from lit_crdp.execution.state import random_state

Outputs = tuple[Tensor, ...]
_HOST = torch.device("cpu")
_MOST_GRAPHS = 32
_LIVING: defaultdict[torch.device, WeakSet[torch.cuda.CUDAGraph]] = defaultdict(WeakSet)


def is_capturing(device: torch.device) -> bool:
    """Whether work on `device`, which need not be the current one, goes into a graph."""
    if device.type != "cuda":
        return False
    with torch.cuda.device(device):
        return torch.cuda.is_current_stream_capturing()


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """torch's default is one stream for all devices, which records nothing on a second (pytorch#87894)."""
    return torch.cuda.Stream(device)


@dataclass
class _Graph:
    graph: torch.cuda.CUDAGraph
    inputs: Outputs
    outputs: Outputs

    def __call__(self, *inputs: Tensor) -> Outputs:
        for slot, value in zip(self.inputs, inputs, strict=True):
            slot.copy_(value)
        self.graph.replay()
        return tuple(output.clone() for output in self.outputs)


class Replayer:
    """Runs a function plainly the first time that it meets a key and input shapes, and as a graph after that.

    The function must depend only on its key, its inputs and tensors that stay in place. Functions that wait
    for the device or draw random numbers on the host always run plainly, as does everything on a CPU.
    """

    def __init__(self) -> None:
        self._capturable: dict[Hashable, bool] = {}
        self._graphs: dict[Hashable, _Graph] = {}

    def __call__(self, key: Hashable, function: Callable[..., Outputs], *inputs: Tensor) -> Outputs:
        if (device := inputs[0].device).type != "cuda" or is_capturing(device):
            return function(*inputs)
        key = (key, device, *((value.shape, value.dtype) for value in inputs))
        with torch.cuda.device(device):
            if key not in self._capturable:
                return self._rehearse(key, function, inputs)
            if self._capturable[key] and key not in self._graphs:
                self._capture(key, function, inputs)
            return self._graphs.get(key, function)(*inputs)

    def _rehearse(self, key: Hashable, function: Callable[..., Outputs], inputs: Outputs) -> Outputs:
        """Run once, which warms the kernels up, and note whether a graph would do the same."""
        host_state, mode = random_state(_HOST), torch.cuda.get_sync_debug_mode()
        self._capturable[key] = False
        with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            outputs = function(*inputs)
            self._capturable[key] = random_state(_HOST) == host_state
            return outputs
        except RuntimeError as error:
            if "synchronizing" not in str(error):
                raise
        finally:
            torch.cuda.set_sync_debug_mode(mode)
        return function(*inputs)

    def _capture(self, key: Hashable, function: Callable[..., Outputs], inputs: Outputs) -> None:
        if len(self._graphs) == _MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        graph, slots = torch.cuda.CUDAGraph(), tuple(value.clone() for value in inputs)
        # One pool for all graphs. With a pool each, they would hold a whole pass each, and destroying the
        # first would free the cuBLAS workspace of the others. Sharing is safe as outputs are copied at once.
        living = _LIVING[device := inputs[0].device]
        pool = next((sibling.pool() for sibling in living), None)
        capture = torch.cuda.graph(graph, pool, _capture_stream(device), capture_error_mode="thread_local")
        try:
            with _without_garbage_collection(), capture:
                outputs = function(*slots)
        except torch.OutOfMemoryError:
            self._capturable[key] = False
        else:
            living.add(graph)
            self._graphs[key] = _Graph(graph, slots, outputs)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Collecting an old graph would break the capture in progress."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
