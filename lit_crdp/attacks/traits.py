"""What an attack must know about a model, found by running it."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from lit_crdp.attacks.draws import Draws
from lit_crdp.classifiers import abstains
from lit_crdp.classifiers.base import check_finite
from lit_crdp.classifiers.probes import checked_logits
from lit_crdp.errors import UserError
from lit_crdp.execution import batch_rows, evaluating, layout_of, seeded


class Traits(NamedTuple):
    classes: int
    sampled: bool  # whether its draws cannot be listed
    rows: int  # of a batch


_KNOWN: WeakKeyDictionary[nn.Module, tuple[Hashable, Traits]] = WeakKeyDictionary()


@contextmanager
def attacking(model: nn.Module, device: torch.device) -> Iterator[None]:
    """The same conditions for every attack, whatever mode the caller is in."""
    full_precision = torch.autocast(device.type, enabled=False)
    with torch.inference_mode(False), torch.no_grad(), full_precision, evaluating(model):
        yield


def probed_traits(model: nn.Module, example: Tensor) -> Traits:
    stack = Draws.of(model, 2)

    def outputs() -> Tensor:
        return torch.stack([_checked_outputs(member, example) for member in stack.members])

    with attacking(model, example.device), seeded(example.device, "victim"):
        once = outputs()
        check_finite(once.isfinite().all())
        # A user's own module may be randomized without saying so.
        sampled = stack.repeats > 1 or not torch.allclose(once, outputs(), rtol=1e-4, atol=1e-5)
        rows = min(batch_rows(member, example) for member in stack.members)
    return Traits(once.shape[-1] - abstains(model), sampled, rows)


def remembered_traits(model: nn.Module, example: Tensor) -> Traits:
    """Probes again only if the model has changed. On a GPU, probing takes half as long as PGD on a batch."""
    edits = tuple(weight._version for weight in model.parameters() if not weight.is_inference())
    key = (example.shape[1:], example.dtype, example.device, layout_of(model), edits)
    if model not in _KNOWN or _KNOWN[model][0] != key:
        _KNOWN[model] = key, probed_traits(model, example)
    return _KNOWN[model][1]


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
