"""What an attack maximises. Each loss maps logits of shape (draws, rows, classes) to one value a row."""

import math
from collections.abc import Callable

from torch import Tensor, nn

Loss = Callable[[Tensor, Tensor], Tensor]


def _negative_log_likelihood(log_probabilities: Tensor, targets: Tensor) -> Tensor:
    """Targets are labels, or rows of probabilities."""
    if targets.is_floating_point():
        return -(targets * log_probabilities).sum(-1)
    return nn.functional.nll_loss(log_probabilities, targets, reduction="none")


def expected_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The mean loss over draws, whose gradient is the mean gradient (Athalye et al. 2018)."""
    scores = logits.log_softmax(-1)
    return _negative_log_likelihood(scores.mean(0) if len(scores) > 1 else scores.squeeze(0), targets)


def vote_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """The loss of the mean softmax, which stands in for the vote (SmoothAdv, Salman et al. 2019)."""
    return _negative_log_likelihood(logits.log_softmax(-1).logsumexp(0) - math.log(len(logits)), targets)


LOSSES: dict[str, Loss] = {"expected": expected_cross_entropy, "vote": vote_cross_entropy}
