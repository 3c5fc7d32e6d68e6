"""The model under attack, and what counts as fooling each kind of model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lit_crdp.attacks.draws import Draws
from lit_crdp.attacks.losses import margin, mean_over_draws
from lit_crdp.classifiers import Committee, Mixture, abstains, answers, is_randomized
from lit_crdp.classifiers.base import check_finite
from lit_crdp.errors import UserError, check_choice, check_count
from lit_crdp.execution import FastModel, batch_rows
from lit_crdp.intervals import lower_bound, upper_bound
from lit_crdp.voting import check_threshold, decide, one_hot, sample_labels

TARGETS = ("draw", "vote")
MOST_SAMPLES = 10**7
DOUBT = 1e-3  # the chance that a vote is called surely wrong though it is right
_FIRST_LOOK, _SEARCH_SAMPLES = 32, 128
_TIE_BREAK = 1e-3
_GPU_ROOM_FOR_GRADIENTS = 4


@dataclass(frozen=True)
class Goal:
    """What an attack on a randomized model tries to lower. Other models ignore it.

    Args:
        target: draw, the expected accuracy of one draw; or vote, the accuracy of the vote over draws.
        vote_threshold, positive_class, scores: The vote, as in `certify`.
        samples: Fresh draws that judge each point. A vote stops sooner once it is clear.
    """

    target: str = "draw"
    vote_threshold: float | None = None
    positive_class: int | None = None
    scores: str = "hard"
    samples: int = 1000

    def __post_init__(self) -> None:
        for name, options in (("target", TARGETS), ("scores", ("hard", "soft"))):
            object.__setattr__(self, name, check_choice(name, getattr(self, name), options))
        check_threshold("vote_threshold", self.vote_threshold, self.positive_class)
        check_count("samples", self.samples, at_most=MOST_SAMPLES)
        if self.target != "vote" and (self.vote_threshold is not None or self.scores != "hard"):
            raise UserError("vote_threshold and scores describe a vote: set target to vote.")

    def answer(self, shares: Tensor) -> Tensor:
        return decide(shares, self.vote_threshold, self.positive_class)


class Verdict(NamedTuple):
    right: Tensor  # 0 or 1, or the expected share right
    error: Tensor  # orders points, the worst highest, even where `right` ties
    beaten: Tensor  # surely wrong, so that no attack can gain more


class Victim:
    """A deterministic network. Use it in evaluation mode, without gradients."""

    exact = True  # whether a verdict is free of sampling error
    target = "network"

    def __init__(self, model: nn.Module, draws: Draws, example: Tensor, goal: Goal) -> None:
        self.model, self.draws, self.goal, self._example = model, draws, goal, example
        self._fast: dict[str, FastModel] = {}
        self.identity = object()
        self.columns = self.draws.logits(example[:1]).shape[-1]
        self.classes = self.columns - abstains(draws.members[0])
        self.rows = min(batch_rows(member, example) for member in draws.members)
        if not example.is_cpu:
            self.rows //= _GPU_ROOM_FOR_GRADIENTS

    def check_labels(self, labels: Tensor) -> None:
        if not 0 <= labels.min() <= labels.max() < self.classes:
            raise UserError(f"Labels must lie between 0 and {self.classes - 1}, the network's classes.")

    def member(self, index: int) -> "Victim":
        """One member, as a victim by itself."""
        goal = Goal(target="vote", samples=self.goal.samples)
        return victim_of(self.draws.members[index], self._example, goal, self.draws.repeats)

    def fast(self, precision: str) -> FastModel:
        if precision not in self._fast:
            self._fast[precision] = FastModel(self.model, self._example, precision=precision)
        return self._fast[precision]

    def batched(
        self, function: Callable[..., tuple[Tensor, ...]], *rows: Tensor, copies: int
    ) -> list[Tensor]:
        """`function` on batches of `rows`, of which it runs `copies` each. They halve if memory runs out."""
        while True:
            size = max(self.rows // copies, 1)
            size = 1 << (size.bit_length() - 1)
            try:
                parts = [function(*batch) for batch in zip(*(part.split(size) for part in rows), strict=True)]
                return [torch.cat(column) for column in zip(*parts, strict=True)]
            except torch.OutOfMemoryError:
                if size == 1:
                    raise
                self.rows //= 2

    def logits(self, points: Tensor) -> Tensor:
        """Shape (draws, rows, classes), from the model as it is."""
        (logits,) = self.batched(
            lambda batch: (self.draws.logits(batch).transpose(0, 1),), points, copies=self.draws.repeats
        )
        check_finite(logits.isfinite().all())
        return logits.transpose(0, 1)

    def error(self, logits: Tensor, labels: Tensor) -> Tensor:
        """At least zero where the model is beaten, and higher the closer it is to that."""
        return margin(logits[0], labels).double()

    def judge(self, points: Tensor, labels: Tensor, final: bool = False) -> Verdict:
        logits = self.logits(points)
        right = self._right(logits, labels).double()
        # Tied logits are right or wrong by their order, which a margin cannot tell.
        return Verdict(right, self.error(logits, labels) + (right == 0), right == 0)

    def _right(self, logits: Tensor, labels: Tensor) -> Tensor:
        return answers(self.model, logits[0]) == labels

    def _closeness(self, logits: Tensor, labels: Tensor, weights: Tensor | None) -> Tensor:
        """A number too small to outweigh an answer, which rises with the margin of every draw."""
        margins = margin(logits, labels).double()
        return _TIE_BREAK * mean_over_draws(1 + margins / (1 + margins.abs()), weights) / 2


class CommitteeVictim(Victim):
    """A vote of deterministic members. Losses see each member; the vote decides."""

    model: Committee

    def error(self, logits: Tensor, labels: Tensor) -> Tensor:
        return margin(self.model.tally(logits), labels) + self._closeness(logits, labels, self.draws.weights)

    def _right(self, logits: Tensor, labels: Tensor) -> Tensor:
        return answers(self.model, self.model.tally(logits)) == labels


class MixtureVictim(Victim):
    """A mixture of deterministic members, whose class probabilities are known exactly."""

    @property
    def target(self) -> str:  # type: ignore[override]
        return self.goal.target

    def error(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self._error(self._shares(logits), labels) + self._closeness(logits, labels, self.draws.weights)

    def _right(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self._right_by_shares(self._shares(logits), labels)

    def _shares(self, logits: Tensor) -> Tensor:
        soft = self.goal.scores == "soft"
        scores = logits.softmax(-1) if soft else one_hot(logits.argmax(-1), self.columns)
        return mean_over_draws(scores.double(), self.draws.weights).round(decimals=9)

    def _right_by_shares(self, shares: Tensor, labels: Tensor) -> Tensor:
        if self.goal.target == "vote":
            return self.goal.answer(shares) == labels
        return shares.gather(1, labels[:, None]).squeeze(1)

    def _error(self, shares: Tensor, labels: Tensor) -> Tensor:
        own = shares.gather(1, labels[:, None]).squeeze(1)
        if self.goal.target == "draw":
            return -own
        # Between -2 and 0 while the vote is right, and above 0 once it is wrong.
        return (margin(shares, labels) - 1) / 2 + 2 * (self.goal.answer(shares) != labels)


class SampledVictim(MixtureVictim):
    """A model whose class probabilities can only be estimated. Every verdict takes fresh draws."""

    exact = False

    def judge(self, points: Tensor, labels: Tensor, final: bool = False) -> Verdict:
        samples = self.goal.samples if final else min(self.goal.samples, _SEARCH_SAMPLES)
        counts, closeness = self._count(points, labels, min(samples, _FIRST_LOOK))
        looks, drawn = samples.bit_length(), min(samples, _FIRST_LOOK)
        unclear = torch.arange(len(points), device=points.device)
        while drawn < samples:
            if self.goal.target == "vote":
                unclear = unclear[self._is_unclear(counts[unclear], labels[unclear], DOUBT / looks)]
            if len(unclear) == 0:
                break
            more = min(drawn, samples - drawn)
            counts[unclear] += self._count(points[unclear], labels[unclear], more)[0]
            drawn += more
        shares = counts.double() / counts.sum(1, keepdim=True)
        right = self._right_by_shares(shares, labels).double()
        beaten = right == 0
        if self.goal.target == "vote":
            beaten &= ~self._is_unclear(counts, labels, DOUBT / looks)
        return Verdict(right, self._error(shares, labels) + closeness + 4 * beaten, beaten)

    def _is_unclear(self, counts: Tensor, labels: Tensor, level: float) -> Tensor:
        """Whether the shares that these counts allow include both a right vote and a wrong one."""
        found = counts.cpu().numpy()
        low, high = (
            torch.from_numpy(bound(found, found.sum(1, keepdims=True), level / self.columns)).to(
                counts.device
            )
            for bound in (lower_bound, upper_bound)
        )
        is_label = one_hot(labels, self.columns)
        at_best, at_worst = torch.where(is_label, high, low), torch.where(is_label, low, high)
        return (self.goal.answer(at_best) == labels) & (self.goal.answer(at_worst) != labels)

    def _count(self, points: Tensor, labels: Tensor, samples: int) -> tuple[Tensor, Tensor]:
        """Class counts of independent draws of the model itself, and how close those draws came."""

        def count(points: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
            counts, most = labels.new_zeros(len(points), self.columns), max(self.rows // len(points), 1)
            closeness = points.new_zeros(len(points), dtype=torch.float64)
            for done in range(0, samples, most):
                logits = Draws([self.model], None, min(most, samples - done)).logits(points)
                check_finite(logits.isfinite().all())
                drawn = sample_labels(logits) if self.goal.scores == "soft" else logits.argmax(-1)
                counts += one_hot(drawn, self.columns).sum(0)
                closeness += self._closeness(logits, labels, None) * len(logits) / samples
            return counts, closeness

        counts, closeness = self.batched(count, points, labels, copies=1)
        return counts, closeness


def victim_of(model: nn.Module, example: Tensor, goal: Goal, draws: int) -> Victim:
    """The victim for this kind of model. Each gradient of a sampled one averages `draws` draws."""
    stack = Draws.of(model, 2)
    once, again = (replace(stack, repeats=1).logits(example) for _ in range(2))
    if once.ndim != 3 or once.shape[-1] < 2:
        raise UserError(f"The network must give a logit for each class, not shape {tuple(once.shape[1:])}.")
    check_finite(once.isfinite().all())
    # A user's own module may be randomized without saying so.
    if stack.repeats > 1 or not torch.allclose(once, again, rtol=1e-4, atol=1e-5):
        return SampledVictim(model, replace(stack, repeats=draws), example, goal)
    if isinstance(model, Mixture):
        return MixtureVictim(model, stack, example, goal)
    if isinstance(model, Committee) and not is_randomized(model):
        return CommitteeVictim(model, Draws(list(model.members), model.weights, 1), example, goal)
    return Victim(model, stack, example, goal)
