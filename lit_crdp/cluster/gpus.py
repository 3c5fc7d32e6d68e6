"""The GPUs that a process was given, by the names under which it can hand them on."""

import os

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def gpu_names() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    # CUDA shows a process only the first of its MIG slices.
    return (count and _slices()) or _listed()[:count] or [str(gpu) for gpu in range(count)]


def are_slices() -> bool:
    return bool(_slices())


def keep_own_slice(local_rank: int) -> None:
    """Call it before CUDA starts."""
    if slices := _slices():
        os.environ[_VISIBLE] = slices[local_rank % len(slices)]


def _listed() -> list[str]:
    return [name.strip() for name in os.environ.get(_VISIBLE, "").split(",") if name.strip()]


def _slices() -> list[str]:
    return [name for name in _listed() if name.startswith("MIG-")]
