"""Cut a network after its first layer, where the CRDP paper adds its noise."""

from collections.abc import Callable

import torch
from torch import Tensor, fx, nn

from lit_crdp.errors import NotCertifiable
from lit_crdp.execution import evaluating, substituted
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

Rest = Callable[[nn.Module, Tensor], Tensor]


class FirstLayer:
    """The preprocessing, first convolution or linear layer, and batch norm of a network; and the rest of it.

    The traced graph proves that the rest sees the input through these layers alone. This object holds
    names and code, never weights, so it stays true when the network is trained, moved or copied.
    """

    def __init__(self, network: nn.Module) -> None:
        self._names: list[str] = []
        self._rest: dict[bool, Rest] = {}
        self._trace(network)
        self.layers(network)

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_rest": {}}  # traced code cannot be pickled, and is traced again on use

    def layers(self, network: nn.Module) -> list[nn.Module]:
        """Checked on every use, because a layer can be replaced or hooked at any time."""
        layers = [network.get_submodule(name) for name in self._names]
        for name, layer in zip(["the network", *self._names], [network, *layers], strict=True):
            if layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer):
                raise NotCertifiable(f"A hook on {name} may change its sensitivity. {_ADVICE}")
        unfolded = layers[:-1] if len(layers) > 1 and _folds(*layers[-2:]) else layers
        for layer in unfolded:
            if type(layer) not in _PREPROCESSING and not _is_bounded(layer):
                raise _unbounded(layer)
        return layers

    def apply(self, network: nn.Module, inputs: Tensor) -> tuple[Tensor, Sensitivity]:
        """The first layer's output, and its sensitivity at the current weights."""
        one = torch.ones((), dtype=torch.float64, device=inputs.device)
        sensitivity, layers = Sensitivity(one, one), self.layers(network)
        for layer in layers:
            outputs = _run(layer, inputs)
            if isinstance(layer, Normalize):
                stretch = 1 / layer.std.double().abs().min()
                copies = outputs.numel() / max(1, inputs.numel())  # three means copy a grey image three times
                sensitivity = sensitivity.then(stretch * copies, stretch * copies**0.5)
            elif isinstance(layer, Resize):
                sensitivity = sensitivity.then(*resize_sensitivity(layer, inputs.shape[2:]))
            elif isinstance(layer, nn.Conv2d):
                last = layers[-1]
                batch_norm = last if isinstance(last, nn.BatchNorm2d) and layer is layers[-2] else None
                sensitivity = sensitivity.then(*convolution_sensitivity(layer, batch_norm, inputs.shape[2:]))
            elif isinstance(layer, nn.Linear):
                sensitivity = sensitivity.then(*linear_sensitivity(layer))
            inputs = outputs
        return inputs, sensitivity

    def apply_rest(self, network: nn.Module, features: Tensor) -> Tensor:
        if not self._rest:
            self._trace(network)
        return self._rest[network.training](network, features)

    def _trace(self, network: nn.Module) -> None:
        with evaluating(network):
            names, rest_evaluating = _cut(network)
            network.train()
            names_training, rest_training = _cut(network)
        if names_training != names:
            raise NotCertifiable(
                f"The network's first layer changes between training and evaluation. {_ADVICE}"
            )
        self._names = self._names or names
        self._rest = {False: rest_evaluating, True: rest_training}


def _run(layer: nn.Module, inputs: Tensor) -> Tensor:
    """The very map that the bounds describe: no global hooks, no batch statistics, no rounded inputs."""
    if inputs.is_cuda and isinstance(layer, nn.Conv2d | nn.Linear):
        # In float32 a GPU may round inputs to 10 bits (TF32), so that a tiny change can act as a larger one.
        with substituted(layer, {weight: weight.double() for weight in layer.parameters()}):
            return layer.forward(inputs.double()).to(inputs.dtype)
    with evaluating(layer):
        return layer.forward(inputs)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return type(module) in _PREPROCESSING or super().is_leaf_module(module, name)


def _cut(network: nn.Module) -> tuple[list[str], Rest]:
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
        raise _unbounded(path[-1].name if layer is None else layer)
    if len(path[-1].users) == 1 and _folds(layer, _module(network, _only_user(path[-1]))):
        path.append(_only_user(path[-1]))
    names = [str(node.target) for node in path]
    path[-1].replace_all_uses_with(inputs)
    for node in reversed(path):
        graph.erase_node(node)
    return names, type(fx.GraphModule(network, graph)).forward


def _unbounded(layer: nn.Module | str) -> NotCertifiable:
    return NotCertifiable(f"No sensitivity bound is known for {' '.join(str(layer).split())}. {_ADVICE}")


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


def _folds(layer: nn.Module | None, following: nn.Module | None) -> bool:
    """Whether `following` is a batch norm whose running statistics only scale the convolution's channels."""
    return (
        type(layer) is nn.Conv2d and type(following) is nn.BatchNorm2d and following.running_var is not None
    )
