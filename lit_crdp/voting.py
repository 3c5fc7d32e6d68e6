"""Votes: from shares of classes, over ensemble members or over noise draws, to one answer."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_crdp.conventions import ABSTAIN, VOTE_SETTINGS
from lit_crdp.errors import UserError, check_choice, check_count, check_number

_SHARE_DECIMALS = 6
_SUM_ROUNDING = 1e-5


@dataclass(frozen=True)
class Vote:
    """How draws or members become one answer. Ties go to the lowest class.

    Args:
        threshold: Answer the top class only if its share exceeds this, or else ABSTAIN. Unset, the plurality.
        positive_class: Makes the threshold the binary rule of Gnecco-Heredia et al. (2023): this class if
            its share exceeds the threshold, or else the other.
        scores: With hard a voter backs its top class, and with soft each class by its softmax.
        setting: The threshold's name in messages.
    """

    threshold: float | None = None
    positive_class: int | None = None
    scores: str = "hard"
    setting: str = field(default="vote_threshold", compare=False, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "scores", check_choice("scores", self.scores, ("hard", "soft")))
        if self.threshold is not None:
            check_number(self.setting, self.threshold, at_least=0, below=1)
        if self.positive_class is not None:
            check_count("positive_class", self.positive_class, at_least=0, at_most=1)
            if self.threshold is None:
                raise UserError(f"positive_class belongs to the threshold vote: set {self.setting} too.")

    @property
    def is_binary(self) -> bool:
        return self.positive_class is not None

    @property
    def abstains(self) -> bool:
        return self.threshold is not None and not self.is_binary

    @property
    def settings(self) -> dict[str, Any]:
        """Under the names that configs and summaries use."""
        return dict(zip(VOTE_SETTINGS, (self.threshold, self.positive_class, self.scores), strict=True))

    def answer(self, shares: Tensor) -> Tensor:
        """For each row of class shares, rounded so that weights of 0.1 + 0.2 tie with 0.3."""
        shares = shares.round(decimals=_SHARE_DECIMALS)
        if self.threshold is None:
            return shares.argmax(-1)
        passes = shares > round(self.threshold, _SHARE_DECIMALS)
        if self.positive_class is None:
            return torch.where(passes.any(-1), shares.argmax(-1), ABSTAIN)
        if shares.shape[-1] != 2:
            raise UserError(
                f"positive_class needs two classes, not {shares.shape[-1]}. "
                "Make the task binary with data.classes or data.positive_classes."
            )
        return torch.where(passes[..., self.positive_class], self.positive_class, 1 - self.positive_class)

    def safe_above(self, classes: np.ndarray) -> np.ndarray:
        """The probability above which each of `classes` is the answer, whatever the others have."""
        if self.threshold is None or self.positive_class is None:
            return np.full(len(classes), max(self.threshold or 0, 0.5))
        return np.where(classes == self.positive_class, self.threshold, 1 - self.threshold)

    def chances(self, logits: Tensor) -> Tensor:
        """What each row of logits gives to each class."""
        soft = self.scores == "soft"
        return (
            as_logits(logits).softmax(-1) if soft else one_hot(logits.argmax(-1), logits.shape[-1])
        ).double()

    def ballots(self, logits: Tensor) -> Tensor:
        """One label for each row, drawn by its chances, so that counts are binomial."""
        if self.scores == "hard":
            return logits.argmax(-1)
        passed = as_logits(logits).softmax(-1).cumsum(-1) < torch.rand_like(logits[..., :1])
        return passed[..., :-1].sum(-1)


def vote_shares(answers: Tensor, weights: Tensor, classes: int) -> Tensor:
    """The weight behind each class. The first dimension of `answers` is the voter."""
    return torch.tensordot(weights, one_hot(answers, classes).to(weights.dtype), dims=1)


def as_logits(outputs: Tensor) -> Tensor:
    """Rows that are probabilities become their logarithms, since a second softmax would flatten them."""
    limits = torch.finfo(outputs.dtype)
    adds_up = (outputs.sum(-1, keepdim=True) - 1).abs() <= max(2 * limits.eps, _SUM_ROUNDING)
    are_probabilities = adds_up & (outputs.amin(-1, keepdim=True) >= 0)
    return torch.where(are_probabilities, outputs.clamp_min(limits.tiny).log(), outputs)


def soft_vote(logits: Tensor, weights: Tensor | None = None) -> Tensor:
    """The logarithm of the mean softmax. `logits` has the shape (voters, rows, classes)."""
    scores = logits.to(torch.promote_types(logits.dtype, torch.float32)).log_softmax(-1)
    if len(scores) == 1:
        return scores.squeeze(0)
    log_weights = -math.log(len(scores)) if weights is None else weights.log().to(scores.dtype)[:, None, None]
    return (scores + log_weights).logsumexp(0)


def logits_of_answer(answer: Tensor, scores: Tensor, abstains: bool) -> Tensor:
    """Logits whose top is `answer` and whose gradient is that of `scores`, since a count has none."""
    if abstains:
        answer = torch.where(answer == ABSTAIN, scores.shape[-1], answer)
        scores = torch.cat([scores, scores.detach().amin(-1, keepdim=True) - 1], dim=-1)
    chosen = one_hot(answer, scores.shape[-1])
    best_other = scores.masked_fill(chosen, -torch.inf).amax(-1, keepdim=True)
    return scores + (chosen * (best_other + 1e-3 - scores).clamp_min(0)).detach()


def one_hot(labels: Tensor, classes: int) -> Tensor:
    """Boolean rows. Unlike torch's version, this one accepts ABSTAIN and never waits for the device."""
    return labels.unsqueeze(-1) == torch.arange(classes, device=labels.device)
