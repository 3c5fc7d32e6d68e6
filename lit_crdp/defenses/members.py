"""What a member of an ensemble is made from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lit_crdp.defenses.single import with_default_clamp
from lit_crdp.errors import UserError, check_choice, check_number
from lit_crdp.networks import NETWORKS, is_built_in
from lit_crdp.noise import Noise
from lit_crdp.runs import RunFolder

_SINGLE_DEFENSES = ("Standard", "Adversarial", "CRDP")


@dataclass
class Member:
    """One member of an ensemble.

    Args:
        adversarial_ratio: Its share of adversarial examples. Null keeps its `weights` as they are.
        network: A built-in network, or null for the ensemble's. Only the ensemble's may be outside code,
            so that whoever opens the run has named all the code that it imports.
        network_args: Keyword arguments for the network. Null takes the ensemble's, with its network.
        weights: A file of weights to start from.
        noise: Its own noise, unless the ensemble has one.
    """

    adversarial_ratio: float | None = None
    network: str | None = None
    network_args: dict[str, bool | int | float | str | list[int] | list[float] | None] | None = None
    weights: str | None = None
    noise: Noise | None = None

    def __post_init__(self) -> None:
        if self.adversarial_ratio is not None:
            check_number("adversarial_ratio", self.adversarial_ratio, at_least=0, at_most=1)
        elif self.weights is None:
            raise UserError("A member needs an adversarial_ratio to be trained with, or weights to keep.")
        if self.network is not None:
            self.network = check_choice("A member's own network", self.network, NETWORKS)


def member_settings(run: str | Path, named_network: object) -> dict[str, Any]:
    """The settings of a Member that is the best network of a trained run. `named_network` is the user's."""
    folder = RunFolder(Path(run).expanduser().resolve())
    model, _ = folder.config["model"], folder.training
    if model["class_path"] not in _SINGLE_DEFENSES:
        raise UserError(
            f"A member must be a run of {', '.join(_SINGLE_DEFENSES)}, and {run} is none of them."
        )
    settings = model["init_args"]
    network, noise = settings["network"], settings.get("noise")
    if not is_built_in(network) and network != named_network:
        raise UserError(
            f"{run} uses {network!r}, which is code from outside lit_crdp. "
            "If you trust that code, name it with --model.network."
        )
    if noise is not None:
        noise = noise | {"clamp": with_default_clamp(Noise(**noise), settings["weights"] is None).clamp}
    return {
        "adversarial_ratio": None,
        "network": network if is_built_in(network) else None,
        "network_args": settings["network_args"] or {},
        "weights": str(folder.best_checkpoint),
        "noise": noise,
    }


def member_of_run(run: str | Path, named_network: object) -> Member:
    settings = member_settings(run, named_network)
    return Member(**settings | {"noise": settings["noise"] and Noise(**settings["noise"])})
