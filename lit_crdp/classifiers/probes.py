"""What a user's network does, found by running it, since its code can hide anything."""

import torch
from torch import Tensor, nn

from lit_crdp.errors import NotCertifiable, UserError
from lit_crdp.execution import evaluating, random_state, seeded

_CALLS, _ROWS = 12, 16
_MOST_VARIANCE_RATIO = 10  # between calls, against what independent rows explain
_ROUNDING = 1e-3


def checked_logits(network: nn.Module, inputs: Tensor) -> Tensor:
    """The network's output, or a short error where it is not a row of logits for each input."""
    try:
        logits = network(inputs.clone())
    except RuntimeError as error:
        weights = {weight.dtype for weight in network.parameters()}
        if weights <= {inputs.dtype}:
            raise
        found = " and ".join(sorted(map(str, weights)))
        raise UserError(
            f"The network holds {found} but gets {inputs.dtype}: call .float() on both."
        ) from error
    if (
        not isinstance(logits, Tensor)
        or logits.shape[:1] != inputs.shape[:1]
        or logits[0].ndim != 1
        or len(logits[0]) < 2
    ):
        found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise UserError(f"The network must give a logit for each class, not {found}.")
    return logits


@torch.no_grad()
def check_independent_rows(network: nn.Module, example: Tensor) -> None:
    """Counts are binomial only if no row of a batch depends on another, or shares a random draw with it."""
    with evaluating(network), seeded(example.device, "independence"):
        first, others = example.new_empty(4, *example.shape[1:]).uniform_().split([1, 3])
        state = random_state(example.device)
        batches = (first, others), (first, others), (first, others / 4)
        once, again, beside_another = (checked_logits(network, torch.cat(batch))[0] for batch in batches)
        rounding = _ROUNDING * once.abs().max()
        if random_state(example.device) != state or (again - once).abs().max() > rounding:
            _check_own_draws(network, first, rounding)
        elif (beside_another - once).abs().max() > rounding:
            raise NotCertifiable(
                "The network's answer for one image depends on the rest of its batch, as it does under batch "
                "norm without running statistics."
            )


def _check_own_draws(network: nn.Module, row: Tensor, rounding: Tensor) -> None:
    """A one-way analysis of variance over calls on identical rows."""
    logits = torch.stack([network(torch.cat([row] * _ROWS)) for _ in range(_CALLS)]).double()
    between, within = logits.mean(1).var(0), logits.var(1).mean(0) / _ROWS
    if (between > _MOST_VARIANCE_RATIO * within + rounding**2).any():
        raise NotCertifiable(
            "The network draws random numbers that a whole batch shares, so its counts are not independent. "
            "Draw them for each image."
        )
