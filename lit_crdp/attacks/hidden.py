"""Find an ensemble inside a user's module, and rebuild it as one whose members the attacks can see."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from lit_crdp.attacks.masking.unmasked import networks_in, with_networks
from lit_crdp.attacks.tallies import is_ensemble
from lit_crdp.classifiers import Committee, Mixture
from lit_crdp.classifiers.ensembles import WeightedMembers
from lit_crdp.classifiers.structure import with_members
from lit_crdp.execution import seeded
from lit_crdp.execution.state import redirected

_CALLS, _ROWS = 48, 3  # enough calls to meet nearly every member of a mixture that draws one for each
Forward = Callable[..., Tensor]


@dataclass(frozen=True)
class Revealed:
    """`twin` has a Mixture or a Committee in place of each network that hides an ensemble."""

    twin: nn.Module
    guessed: bool  # whether a user's code combines the members, so that the twin only resembles it

    @property
    def doubts(self) -> list[str]:
        return [
            "The network combines several classifiers in its own way, so the ensemble attacks ran on the "
            "vote or mixture that resembles it most. An attack written for this network may find more."
        ] * self.guessed


def reveal(model: nn.Module, example: Tensor, classes: int) -> Revealed | None:
    """None if the model hides no ensemble. Call it under `measuring`."""
    guesses: list[bool] = []

    def rebuilt(network: nn.Module) -> nn.Module:
        calls = _member_calls(network, example[:_ROWS], classes)
        if len(calls) < 2:
            return network
        inner = (part for part in network.modules() if isinstance(part, WeightedMembers))
        known = next((part for part in inner if set(calls) <= set(part.members)), None)
        guesses.append(known is None)
        heads = list(known.members if known else calls)
        together = all(calls[head] == _CALLS for head in heads) and not isinstance(known, Mixture)
        members: list[nn.Module] = [Member(network, head, heads, classes, together) for head in heads]
        if known:
            return with_members(known, members)
        return _most_similar(network, members, [calls[head] for head in heads], example)

    with seeded(example.device, "members"):
        twin = with_networks(model, rebuilt)
    return Revealed(twin, any(guesses)) if guesses else None


def doubts_about_members(model: nn.Module, example: Tensor, classes: int) -> list[str]:
    """For a model in which `reveal` finds nothing. Call it under `measuring`."""
    with seeded(example.device, "members"):
        found = any(is_ensemble(network, example, classes) for network in networks_in(model))
    return [
        "The network behaves like a vote or a mixture of several classifiers that are not modules, so the "
        "ensemble attacks could not run, and the figure may be too high. Give it as a Committee or a Mixture."
    ] * found


class _Answered(Exception):
    """Carries a member's output past the code that would combine it."""


class Member(nn.Module):
    """What `head` makes of an input to `network`, with all of the network's preprocessing.

    If the heads run `together`, the pass ends at this one. Otherwise it stands in for whichever is drawn.
    """

    def __init__(
        self, network: nn.Module, head: nn.Module, heads: Sequence[nn.Module], classes: int, together: bool
    ) -> None:
        super().__init__()
        self.head, self.training = head, False
        # In a tuple, so that the network's other heads and its draws are not taken for this member's.
        self._whole, self._classes, self._together = (network, heads), classes, together

    def forward(self, inputs: Tensor) -> Tensor:
        (network, heads), own = self._whole, self.head.forward

        def answer(*arguments: Any, **options: Any) -> Tensor:
            outputs = own(*arguments, **options)
            if self._together and len(outputs) == len(inputs):
                raise _Answered(outputs)
            return outputs

        def skip(features: Any = None, *arguments: Any, **options: Any) -> Tensor:
            rows = len(features if isinstance(features, Tensor) else inputs)
            return inputs.new_zeros(rows, self._classes)

        try:
            with redirected(dict.fromkeys(heads, skip if self._together else answer) | {self.head: answer}):
                return network(inputs)
        except _Answered as answered:
            return answered.args[0]


def _member_calls(network: nn.Module, example: Tensor, classes: int) -> Counter[nn.Module]:
    """The outermost modules that give class scores side by side, and in how many calls each took part."""
    paths = [_scoring_paths(network, example, classes) for _ in range(_CALLS)]
    outer: tuple[nn.Module, ...] = ()
    while True:
        depth = len(outer)
        calls: Counter[nn.Module] = Counter()
        for call in paths:
            inside = (path[depth] for path in call if len(path) > depth and path[:depth] == outer)
            calls.update(list(dict.fromkeys(inside)))
        if len(calls) > 1:
            for module in _fed_by_others(network, example, list(calls)):
                del calls[module]
        if len(calls) != 1:
            return calls
        outer += tuple(calls)


def _scoring_paths(network: nn.Module, example: Tensor, classes: int) -> list[tuple[nn.Module, ...]]:
    """For each module with weights that gives class scores in one call: those that it ran in, then itself."""
    running: list[nn.Module] = []
    stacks: list[tuple[nn.Module, ...]] = []

    def leave(module: nn.Module, inputs: Any, outputs: Any) -> None:
        is_scores = isinstance(outputs, Tensor) and outputs.shape[1:] == (classes,)
        if is_scores and next(module.parameters(), None) is not None:
            stacks.append(tuple(running))
        running.pop()

    # Hooks on all modules also see members that are kept in a plain list.
    with (
        register_module_forward_pre_hook(lambda module, inputs: running.append(module)),
        register_module_forward_hook(leave),
    ):
        network(example.clone())
    scoring = {stack[-1] for stack in stacks}
    return [tuple(module for module in stack if module in scoring) for stack in stacks]


def _fed_by_others(network: nn.Module, example: Tensor, modules: list[nn.Module]) -> set[nn.Module]:
    """Those that work on the scores of another, as a calibration does. NaN in all scores shows which."""
    fed = set()

    def poisoned(module: nn.Module, forward: Forward) -> Forward:
        def call(*arguments: Any, **options: Any) -> Tensor:
            if any(isinstance(value, Tensor) and value.isnan().any() for value in arguments):
                fed.add(module)
            return forward(*arguments, **options) * torch.nan

        return call

    with redirected({module: poisoned(module, module.forward) for module in modules}), suppress(Exception):
        network(example.clone())  # which may refuse NaN once its members have run
    return fed


def _most_similar(
    network: nn.Module, members: list[nn.Module], calls: list[int], example: Tensor
) -> WeightedMembers:
    """A mixture if the network is random, and else the vote that agrees with it best between the examples."""
    first = network(example[:_ROWS].clone())
    if not all(network(example[:_ROWS].clone()).allclose(first) for _ in range(_CALLS)):
        return Mixture(members, [count / sum(calls) for count in calls])
    votes = [Committee(members, vote=vote) for vote in ("hard", "soft")]
    agreements = torch.zeros(len(votes))
    for shift in range(1, len(example)):
        between = example.lerp(example.roll(shift, 0), 0.45)
        answers = network(between.clone()).argmax(1)
        agreements += torch.stack([(vote(between).argmax(1) == answers).sum().cpu() for vote in votes])
    return votes[int(agreements.argmax())]
