"""Cut a network after its first layer, where the CRDP paper adds its noise."""

from collections.abc import Callable

import torch
from torch import Tensor, fx, nn

from lit_crdp.errors import NotCertifiable
from lit_crdp.execution import evaluating
from lit_crdp.networks.preprocessing import Normalize, Resize
from lit_crdp.networks.sensitivity import (
    Sensitivity,
    convolution_sensitivity,
    linear_sensitivity,
    resize_sensitivity,
)

_PREPROCESSING = (Normalize, Resize, nn.Identity, nn.Flatten)
_ADVICE = (
    "Use placement: input, or begin the network with Normalize and Resize from lit_crdp.networks, "
    "followed by one Conv2d or Linear."
)


class FirstLayer:
    """The preprocessing, first convolution or linear layer, and batch norm of a network; and the rest of it.

    The traced graph proves that the rest sees the input through these layers alone. This object holds
    names and code, never weights, so it stays true when the network is trained, moved or copied.
    """

    def __init__(self, network: nn.Module) -> None:
        with evaluating(network):
            self._names, rest_evaluating = _cut(network)
            network.train()
            names_training, rest_training = _cut(network)
        if names_training != self._names:
            raise NotCertifiable(
                f"The network's first layer changes between training and evaluation. {_ADVICE}"
            )
        self._rest = {False: rest_evaluating, True: rest_training}

    def layers(self, network: nn.Module) -> list[nn.Module]:
        return [network.get_submodule(name) for name in self._names]

    def apply(self, network: nn.Module, inputs: Tensor) -> tuple[Tensor, Sensitivity]:
        """The first layer's output, and its sensitivity at the current weights."""
        one = torch.ones((), dtype=torch.float64, device=inputs.device)
        sensitivity, layers = Sensitivity(one, one), self.layers(network)
        batch_norm = layers[-1] if isinstance(layers[-1], nn.BatchNorm2d) else None
        for layer in layers:
            if isinstance(layer, Normalize):
                stretch = 1 / layer.std.abs().min()
                # Statistics for three channels copy a grey image three times.
                copies = max(1, max(len(layer.mean), len(layer.std)) // inputs.shape[1])
                sensitivity = sensitivity.then(stretch * copies, stretch * copies**0.5)
            elif isinstance(layer, Resize):
                sensitivity = sensitivity.then(*resize_sensitivity(layer, inputs.shape[2:]))
            elif isinstance(layer, nn.Conv2d):
                sensitivity = sensitivity.then(*convolution_sensitivity(layer, batch_norm, inputs.shape[2:]))
            elif isinstance(layer, nn.Linear):
                sensitivity = sensitivity.then(*linear_sensitivity(layer))
            with evaluating(layer):  # batch statistics have no bound
                inputs = layer(inputs)
        return inputs, sensitivity

    def apply_rest(self, network: nn.Module, features: Tensor) -> Tensor:
        return self._rest[network.training](network, features)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return type(module) in _PREPROCESSING or super().is_leaf_module(module, name)


def _cut(network: nn.Module) -> tuple[list[str], Callable[[nn.Module, Tensor], Tensor]]:
    try:
        graph = _Tracer().trace(network)
    except Exception as error:  # tracing runs the user's forward, which may raise anything
        raise NotCertifiable(f"The network's first layer cannot be traced ({error}). {_ADVICE}") from error
    inputs = next(iter(graph.nodes))
    path = [_only_user(inputs)]
    while type(_module(network, path[-1])) in _PREPROCESSING:
        path.append(_only_user(path[-1]))
    layer = _module(network, path[-1])
    if not _is_bounded(layer):
        raise NotCertifiable(f"No sensitivity bound is known for {layer or path[-1].name}. {_ADVICE}")
    if isinstance(layer, nn.Conv2d) and len(path[-1].users) == 1:
        following = _module(network, _only_user(path[-1]))
        if type(following) is nn.BatchNorm2d and following.track_running_stats:
            path.append(_only_user(path[-1]))
    names = [str(node.target) for node in path]
    for name in names:
        if network.get_submodule(name)._forward_hooks or network.get_submodule(name)._forward_pre_hooks:
            raise NotCertifiable(f"A hook on {name} may change its sensitivity. {_ADVICE}")
    path[-1].replace_all_uses_with(inputs)
    for node in reversed(path):
        graph.erase_node(node)
    return names, type(fx.GraphModule(network, graph)).forward


def _only_user(node: fx.Node) -> fx.Node:
    if len(node.users) != 1:
        raise NotCertifiable(
            f"The input reaches later layers by a path that would avoid the noise. {_ADVICE}"
        )
    return next(iter(node.users))


def _module(network: nn.Module, node: fx.Node) -> nn.Module | None:
    return network.get_submodule(str(node.target)) if node.op == "call_module" else None


def _is_bounded(layer: nn.Module | None) -> bool:
    if type(layer) is nn.Conv2d:
        return layer.padding_mode == "zeros" and layer.groups == 1 and layer.dilation == (1, 1)
    return type(layer) is nn.Linear
