"""A network's twin, which gives the same answers and has useful gradients."""

from collections.abc import Callable
from contextlib import ExitStack
from copy import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_crdp.attacks.draws import mixture_outermost
from lit_crdp.attacks.masking.saturation import Places, Trail
from lit_crdp.attacks.masking.straight_through import StraightThrough
from lit_crdp.attacks.masking.torchscript import interpreted
from lit_crdp.classifiers import Noisy, Smoothed, WeightNoisy
from lit_crdp.classifiers.ensembles import WeightedMembers
from lit_crdp.voting import as_logits


class Remedy(NamedTuple):
    """What one network needs. `bypass` and `peaked` are those of StraightThrough."""

    classes: int
    interpret: bool = False  # whether its TorchScript is run from Python
    logits_at: Places = ()
    temperature: float = 1.0  # divides logits so large that the cross-entropy is flat
    straight_through: bool = False
    bypass: bool = False
    peaked: bool = False


class Unmasked(nn.Module):
    def __init__(self, network: nn.Module, remedy: Remedy) -> None:
        super().__init__()
        self.network = interpreted(network) if remedy.interpret else network
        self.remedy, self.training = remedy, False

    def forward(self, inputs: Tensor) -> Tensor:
        remedy, through = self.remedy, None
        with ExitStack() as modes:
            if remedy.straight_through and inputs.requires_grad and torch.is_grad_enabled():
                through = modes.enter_context(
                    StraightThrough(self.network, inputs, remedy.bypass, remedy.peaked)
                )
            trail = modes.enter_context(Trail(len(inputs), remedy.classes)) if remedy.logits_at else None
            outputs = self.network(inputs.clone())
        if trail and len(trail.scores) >= -min(remedy.logits_at):
            outputs = trail.logits(remedy.logits_at)
        outputs = through.attached(outputs) if through else outputs
        return outputs if remedy.temperature == 1 else as_logits(outputs) / remedy.temperature


def with_networks(model: nn.Module, change: Callable[[nn.Module], nn.Module]) -> nn.Module:
    """The same noise and votes around `change` of each network. All weights are shared with `model`."""
    model = mixture_outermost(model)
    # Noise after the first layer, or with further modules, is part of the network.
    around_network = isinstance(model, Noisy | WeightNoisy) and model.noise.placement == "input"
    parts: dict[str, nn.Module | None]
    if isinstance(model, WeightedMembers):
        parts = {"members": nn.ModuleList(with_networks(member, change) for member in model.members)}
    elif isinstance(model, Smoothed) or (around_network and len(list(model.children())) == 1):
        parts = {name: with_networks(child, change) for name, child in model.named_children()}
    else:
        return change(model)
    twin = copy(model)
    twin._modules = model._modules | parts
    return twin


def networks_in(model: nn.Module) -> list[nn.Module]:
    """In the order in which `with_networks` meets them."""
    networks = []

    def note(network: nn.Module) -> nn.Module:
        networks.append(network)
        return network

    with_networks(model, note)
    return networks
