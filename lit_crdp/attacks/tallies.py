"""Tell from its behaviour that a network is an ensemble whose members are no modules.

They may be traced into one graph, or be one batched layer. However that is written, it reaches torch's
dispatcher as operations on tensors, where other scores can be put in place of the members' own.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import permutations
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from lit_crdp.execution.state import random_bookmark
from lit_crdp.networks.adapter import Adapted
from lit_crdp.voting import one_hot

_ROWS, _TRIALS, _MOST_MEMBERS = 5, 60, 256
_CALLS, _MOST_OUTCOMES = 48, 16
_LEADS = (1.7, 4.7)  # powers of ten, all of which saturate a softmax


def is_ensemble(network: nn.Module, example: Tensor, classes: int) -> bool:
    """Whether it draws one of a few answers, or counts votes. A mean of logits is an ordinary network."""
    if _has_few_outcomes(network, example[:1]):
        return True
    rows = network.rows or _ROWS if isinstance(network, Adapted) else _ROWS
    inputs = example[torch.arange(rows, device=example.device) % len(example)]
    operands: Counter[tuple[Any, torch.Size]] = Counter()

    def note(operation: Any, operand: Tensor) -> Tensor:
        operands[operation, operand.shape] += 1
        return operand

    try:
        with _Operands(note):
            network(inputs.clone())
    except Exception:  # such as a compiled network that refuses to be watched
        return False
    return any(
        _Ballot(network, inputs, classes, place).is_tallied() for place in _places(operands, rows, classes)
    )


def _has_few_outcomes(network: nn.Module, inputs: Tensor) -> bool:
    """Noise gives other outputs in every call, and a mixture those of its members."""
    outcomes: list[Tensor] = []
    for _ in range(_CALLS):
        outputs = network(inputs.clone())
        if not any(_alike(outputs, known) for known in outcomes):
            outcomes.append(outputs)
        if len(outcomes) > _MOST_OUTCOMES:
            return False
    return len(outcomes) > 1


def _alike(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=1e-3, atol=1e-4, equal_nan=True)


class _Operands(TorchDispatchMode):
    """Passes each floating-point operand through `change`, where the result is a tensor of its own."""

    def __init__(self, change: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self._change = change

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not (func.is_view or func._schema.is_mutable):
            args = tree_map_only(
                Tensor, lambda one: self._change(func, one) if one.is_floating_point() else one, args
            )
        return func(*args, **(kwargs or {}))


class _Place(NamedTuple):
    """All operands of one shape that one operation gets. Each index along the other axes is a member."""

    operation: Any
    shape: torch.Size
    axes: tuple[int, ...]  # of the rows, and of the classes unless one logit stands for two
    operands: int

    @property
    def members(self) -> int:
        return self.operands * math.prod(
            size for axis, size in enumerate(self.shape) if axis not in self.axes
        )


def _places(operands: Counter[tuple[Any, torch.Size]], rows: int, classes: int) -> Iterator[_Place]:
    """Those whose shapes could hold the scores of several members."""
    layouts = [[rows, classes], *[[rows]] * (classes == 2)]
    for (operation, shape), count in operands.items():
        for sizes in layouts:
            for axes in permutations(range(len(shape)), len(sizes)):
                place = _Place(operation, shape, axes, count)
                if [shape[axis] for axis in axes] == sizes and 1 < place.members <= _MOST_MEMBERS:
                    yield place


class _Ballot:
    """The network on `inputs`, with scores of our choice at one place."""

    def __init__(self, network: nn.Module, inputs: Tensor, classes: int, place: _Place) -> None:
        self._network, self._inputs, self._classes, self._place = network, inputs, classes, place

    def is_tallied(self) -> bool:
        """Unanimous members decide, a loud one counts no more than a quiet one, and at least two count."""
        calls = range(math.ceil(_TRIALS / len(self._inputs)))
        try:
            return (
                all(self._follows_unanimity() for _ in calls)
                and all(self._ignores_loudness() for _ in calls)
                and self._hears_several(calls)
            )
        except Exception:  # the operands were something else, for which these values make no sense
            return False

    def _follows_unanimity(self) -> bool:
        votes = self._votes()[:1].expand(self._place.members, -1)
        (outputs,) = self._outputs(self._scores(votes, torch.zeros(votes.shape)))
        return outputs.argmax(1).cpu().equal(votes[0])

    def _ignores_loudness(self) -> bool:
        votes = self._votes()
        loudness = torch.rand(votes.shape)
        first, second = self._outputs(self._scores(votes, loudness), self._scores(votes, 1 - loudness))
        return first.argmax(1).equal(second.argmax(1))

    def _hears_several(self, calls: range) -> bool:
        heard = 0
        for member in range(self._place.members):
            heard += any(self._hears(member) for _ in calls)
            if heard > 1:
                return True
        return False

    def _hears(self, member: int) -> bool:
        scores = 3 * torch.randn(self._place.members, len(self._inputs), self._classes)
        return not _alike(
            *self._outputs(scores, scores.index_copy(0, torch.tensor([member]), -scores[member, None]))
        )

    def _votes(self) -> Tensor:
        return torch.randint(self._classes, (self._place.members, len(self._inputs)))

    def _scores(self, votes: Tensor, loudness: Tensor) -> Tensor:
        """Leads come mostly from low scores, since high ones would overflow a handwritten softmax."""
        leads = 10 ** (_LEADS[0] + (_LEADS[1] - _LEADS[0]) * loudness)
        return torch.where(one_hot(votes, self._classes), 1 + loudness[..., None], -leads[..., None])

    def _outputs(self, *trials: Tensor) -> list[Tensor]:
        """For scores shaped (members, rows, classes). All trials meet the same random draws."""
        rewind, outputs = random_bookmark(self._inputs.device), []
        for scores in trials:
            rewind()
            with _Operands(self._substitution(scores)):
                outputs.append(self._network(self._inputs.clone()))
        return outputs

    def _substitution(self, scores: Tensor) -> Callable[[Any, Tensor], Tensor]:
        place = self._place
        parts = iter((scores if len(place.axes) > 1 else scores.diff()).chunk(place.operands))

        def substitute(operation: Any, operand: Tensor) -> Tensor:
            if (operation, operand.shape) != (place.operation, place.shape):
                return operand
            other = torch.empty_like(operand)
            view = other.movedim(place.axes, tuple(range(-len(place.axes), 0)))
            view.copy_(next(parts).reshape(view.shape))
            return other

        return substitute
