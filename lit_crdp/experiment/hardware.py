"""From a Trainer's `accelerator`, `devices` and `num_nodes` to one rank for each device."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from lit_crdp.cluster import ranks
from lit_crdp.cluster.cores import thread_share
from lit_crdp.cluster.gpus import gpu_names
from lit_crdp.errors import UserError, check_count

HARDWARE = ("accelerator", "devices", "num_nodes")
MOST_DEVICES = 256  # of one node
_ALL = ("auto", "-1")


def asked_layout(devices: int | None) -> dict[str, int]:
    """Of an evaluation, whose nodes are the launcher's, and by default its devices too."""
    return ranks.launch.layout | ({} if devices is None else {"devices": devices})


def take_devices(hardware: Mapping[str, Any]) -> None:
    """Start a rank for each further device, unless a launcher has. Call it before the ranks first wait."""
    devices, nodes = _devices(hardware), hardware.get("num_nodes", 1)
    check_count("num_nodes", nodes)
    if ranks.size > 1:
        if len(devices) * nodes != ranks.size:
            raise UserError(
                f"{ranks.size} tasks were started, but devices x num_nodes is {len(devices)} x {nodes}.\n"
                "Start one task for each device, or leave both settings to the launcher."
            )
    elif nodes > 1:
        raise UserError(f"{nodes} nodes need srun or torchrun, to start one task for each device.")
    elif len(devices) > 1:
        if _accelerator(hardware) != "cpu" and max(devices) >= (present := len(gpu_names())):
            raise UserError(f"devices asks for {max(devices) + 1} GPUs, and this machine shows {present}.")
        for name, threads in thread_share(len(devices)).items():
            os.environ[name] = threads
            torch.set_num_threads(int(threads))
        ranks.start(len(devices))


def own_device(hardware: Mapping[str, Any]) -> dict[str, Any]:
    """The Trainer's arguments for this rank's one device."""
    accelerator, devices = _accelerator(hardware), _devices(hardware)
    if (asked := len(devices) * hardware.get("num_nodes", 1)) not in (1, ranks.size):
        raise UserError(f"trainer.devices and num_nodes ask for {asked} devices. Here, use --devices.")
    place = ranks.launch.local_rank
    if ranks.size > 1 and torch.cuda.device_count() == 1:
        index = 0  # SLURM, or a MIG slice, shows each rank its own GPU alone
    else:
        index = devices[place] if place < len(devices) else place
    return {"accelerator": accelerator, "devices": 1 if accelerator == "cpu" else [index], "num_nodes": 1}


def _accelerator(hardware: Mapping[str, Any]) -> str:
    if (named := hardware.get("accelerator", "auto")) != "auto":
        return named
    # Lightning would pick Apple's GPUs, which lack float64.
    return "cuda" if torch.cuda.is_available() else "cpu"


def _devices(hardware: Mapping[str, Any]) -> list[int]:
    """A node's devices, from any of Lightning's spellings: 2, [0, 1], "0,1", -1 or auto."""
    given = hardware.get("devices", 1)
    if str(given) in _ALL:
        alone = 1 if _accelerator(hardware) == "cpu" else len(gpu_names()) or 1
        return list(range(ranks.launch.layout["devices"] if ranks.size > 1 else alone))
    try:
        if isinstance(given, str) and "," in given:
            given = given.strip(", ").split(",")
        devices = [int(one) for one in given] if isinstance(given, list) else range(int(given))
    except ValueError:
        raise UserError(f"devices must be a number, a list of GPUs or auto, not {given!r}.") from None
    check_count("devices", len(devices), at_most=MOST_DEVICES)
    return list(devices)
