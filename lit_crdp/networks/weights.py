"""Read weights from the files that people have, without running anything in them."""

from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from lit_crdp.errors import UserError

_CONTAINERS = ("state_dict", "model_state_dict", "model", "net", "network")
_WRAPPERS = ("classifier.", "network.", "module.", "model.", "net.", "_orig_mod.")


def load_weights(network: nn.Module, path: str | Path) -> None:
    """Load a state dict, a safetensors file or a checkpoint. Names and shapes must all match."""
    load_state(network, read_state(path, network.state_dict()), path)


def read_state(path: str | Path, expected: Collection[str]) -> dict[str, Tensor]:
    """The tensors in a file, without the prefixes that wrappers put before the `expected` names."""
    path = Path(path).expanduser()
    if not path.is_file():
        raise UserError(f"The weights file {path} does not exist.")
    try:
        safe = path.suffix == ".safetensors"
        state = load_file(path) if safe else torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive or pickle raises many types
        raise UserError(
            f"{path} is damaged, or holds Python objects, which are never loaded.\n"
            "Save the weights alone: torch.save(network.state_dict(), FILE)."
        ) from error
    if isinstance(state, Mapping):
        state = next((state[key] for key in _CONTAINERS if isinstance(state.get(key), Mapping)), state)
    if not isinstance(state, Mapping) or not state or not all(isinstance(key, str) for key in state):
        raise UserError(f"{path} holds no state dict. Save one with torch.save(network.state_dict(), FILE).")
    while state.keys().isdisjoint(expected):
        prefix = next((name for name in _WRAPPERS if all(key.startswith(name) for key in state)), None)
        if prefix is None:
            break
        state = {key.removeprefix(prefix): value for key, value in state.items()}
    return dict(state)


def load_state(network: nn.Module, state: Mapping[str, Tensor], origin: str | Path) -> None:
    """A strict load_state_dict whose error fits on a line, and that changes nothing when it fails."""
    expected = network.state_dict()
    # Older files lack this counter, on which no answer depends.
    state = {key: value for key, value in expected.items() if key.endswith("num_batches_tracked")} | {**state}
    shared = [key for key in expected if key in state and isinstance(expected[key], Tensor)]
    faults = {
        "it lacks": [key for key in expected if key not in state],
        "the network has no": [key for key in state if key not in expected],
        "shapes differ for": [
            f"{key} ({_shape(state[key])} in the file, {_shape(expected[key])} in the network)"
            for key in shared
            if _shape(state[key]) != _shape(expected[key])
        ],
    }
    found = [
        f"{fault} {keys[0]}" + (f" and {len(keys) - 1} more" if keys[1:] else "")
        for fault, keys in faults.items()
        if keys
    ]
    if found:
        raise UserError(f"{origin} does not fit {type(network).__name__}: {'; '.join(found)}.")
    network.load_state_dict(state)


def _shape(value: object) -> str:
    return str(list(value.shape)) if isinstance(value, Tensor) else "no tensor"
