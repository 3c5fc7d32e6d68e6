"""One run, from its config to its folder. The command line and each trial of a sweep call this layer."""

from importlib import import_module
from typing import Any

# Names load on first use: reading a settings file must not wait for torch.
_HOMES = {"Run": "run", "load": "run", "open_run": "run", "certify_run": "certify"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
