"""What an attack must know about a model, found by running it."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from lit_crdp.attacks.draws import Draws
from lit_crdp.classifiers import abstains
from lit_crdp.classifiers.base import check_finite
from lit_crdp.classifiers.probes import checked_logits
from lit_crdp.errors import UserError
from lit_crdp.execution import batch_rows, evaluating, seeded


class Traits(NamedTuple):
    classes: int
    sampled: bool  # whether its draws cannot be listed
    rows: int  # of a batch


_BATCH_ROWS: WeakKeyDictionary[nn.Module, tuple[Hashable, int]] = WeakKeyDictionary()


@contextmanager
def attacking(model: nn.Module, device: torch.device) -> Iterator[None]:
    """The same conditions for every attack, whatever mode the caller is in."""
    full_precision = torch.autocast(device.type, enabled=False)
    with torch.inference_mode(False), torch.no_grad(), full_precision, evaluating(model):
        yield


def traits_of(model: nn.Module, example: Tensor) -> Traits:
    """Found anew for each attack, since a switch anywhere in a user's code can turn noise on."""
    stack = Draws.of(model, 2)
    single = replace(stack, repeats=1)
    with attacking(model, example.device), seeded(example.device, "victim"):
        checked, once = _checked_outputs(stack.members[0], example)[None], single.logits(example)
        check_finite(once.isfinite().all())

        def agrees(again: Tensor) -> bool:
            return again.shape == once.shape and torch.allclose(once, again, rtol=1e-4, atol=1e-5)

        # A module may be randomized without saying so. It may also just round otherwise under gradients.
        sampled = stack.repeats > 1 or not (agrees(checked) or agrees(single.logits(example)))
        rows = min(_batch_rows(member, example) for member in stack.members)
    return Traits(once.shape[-1] - abstains(model), sampled, rows)


def _batch_rows(network: nn.Module, example: Tensor) -> int:
    shapes = (example.shape[1:], example.device, *(weight.shape for weight in network.parameters()))
    if network not in _BATCH_ROWS or _BATCH_ROWS[network][0] != shapes:
        _BATCH_ROWS[network] = shapes, batch_rows(network, example)
    return _BATCH_ROWS[network][1]


def _checked_outputs(network: nn.Module, example: Tensor) -> Tensor:
    with torch.enable_grad():
        outputs = checked_logits(network, example.clone().requires_grad_())
    ends_in_softmax = outputs.grad_fn is not None and outputs.grad_fn.name().startswith("Softmax")
    if ends_in_softmax and (outputs.amax(1) == 1).float().mean() >= 0.5:
        raise UserError(
            "The network gives probabilities that round to 0 and 1, which leaves attacks nothing to follow "
            "and flatters it. Remove its last softmax."
        )
    return outputs.detach()
