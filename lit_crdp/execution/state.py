"""Borrow a model's mode and weights, and torch's random state, and give them back unchanged."""

import pickle
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from hashlib import blake2b
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def device_of(model: nn.Module, inputs: Tensor) -> torch.device:
    """Where the model's weights are, or where the inputs are if it has none."""
    return next(chain(model.parameters(), model.buffers()), inputs).device


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode. Afterwards each submodule has its own earlier mode again."""
    # Frozen TorchScript has no mode.
    modes = [(module, module.training) for module in model.modules() if hasattr(module, "training")]
    if any(training for _, training in modes):
        model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            if module.training != training:  # setting a module's attribute is slow
                module.training = training


@contextmanager
def measuring(model: nn.Module, device: torch.device) -> Iterator[None]:
    """The same conditions for every measurement, whatever the caller's. The model's buffers are put back."""
    full_precision = torch.autocast(device.type, enabled=False)
    with torch.inference_mode(False), torch.no_grad(), full_precision, evaluating(model):
        buffers = [
            (module, name, buffer, buffer.clone())
            for module in model.modules()
            for name, buffer in module.named_buffers(recurse=False)
            if not nn.parameter.is_lazy(buffer)
        ]
        try:
            yield
        finally:  # some modules, such as quantisation observers, learn in evaluation mode too
            for module, name, buffer, earlier in buffers:
                if getattr(module, name) is not buffer or not buffer.equal(earlier):
                    setattr(module, name, _restored(buffer, earlier))


def _restored(buffer: Tensor, earlier: Tensor) -> Tensor:
    return earlier if buffer.is_inference() else buffer.resize_as_(earlier).copy_(earlier)


@contextmanager
def substituted(model: nn.Module, substitutes: Mapping[Any, Tensor]) -> Iterator[None]:
    """Run the model with other tensors in place of some of its parameters.

    torch's functional_call does this too, but leaves its substitutes in a module that is used twice.
    """
    places: list[tuple[dict[str, Any], str, Any]] = [
        (module._parameters, name, weight)
        for module in (model.modules() if substitutes else ())
        for name, weight in module._parameters.items()
        if weight in substitutes
    ]
    try:
        for registry, name, weight in places:
            registry[name] = substitutes[weight]
        yield
    finally:
        for registry, name, weight in places:
            registry[name] = weight


@contextmanager
def redirected(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    """Run each module with another `forward`, wherever the user's code keeps the module."""
    earlier = {module: vars(module)["forward"] for module in forwards if "forward" in vars(module)}
    try:
        for module, forward in forwards.items():
            vars(module)["forward"] = forward
        yield
    finally:
        for module in forwards:
            vars(module).pop("forward", None)
        for module, forward in earlier.items():
            vars(module)["forward"] = forward


def random_bookmark(device: torch.device) -> Callable[[], None]:
    """A function that takes the global generators of Python, NumPy and torch back to where they are now."""
    python, numpy, host = random.getstate(), np.random.get_state(), torch.get_rng_state()
    accelerator = None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device)

    def rewind() -> None:
        random.setstate(python)
        np.random.set_state(numpy)
        torch.set_rng_state(host)
        if accelerator is not None:
            torch.get_device_module(device).set_rng_state(accelerator, device)

    return rewind


def random_state(device: torch.device) -> bytes:
    """Changes whenever a global generator of Python, NumPy or torch is used, on the host or on `device`."""
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return pickle.dumps((random.getstate(), np.random.get_state(), [state.numpy() for state in states]))


def derive_seed(*keys: int | str) -> int:
    """A seed of its own for each tuple of keys."""
    return int.from_bytes(blake2b("/".join(map(str, keys)).encode(), digest_size=7).digest())


def seed_or_drawn(seed: int | None = None) -> int:
    """`seed`, or else one from torch's random state."""
    return int(torch.randint(2**62, ())) if seed is None else seed


@contextmanager
def seeded(device: torch.device, *keys: int | str) -> Iterator[None]:
    """Draw from the random stream that `keys` name, on the CPU and on `device`."""
    seed = derive_seed(*keys)
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type if accelerators else "cuda"):
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            torch.get_device_module(accelerator).set_rng_state(state, accelerator)
        yield


@contextmanager
def fixed_randomness(*keys: int | str) -> Iterator[None]:
    """Python, NumPy and torch draw from the stream that `keys` name, and then carry on with their own."""
    rewind = random_bookmark(torch.device("cpu"))
    try:
        reseed(*keys)
        yield
    finally:
        rewind()


def reseed(*keys: int | str) -> None:
    seed = derive_seed(*keys)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)
