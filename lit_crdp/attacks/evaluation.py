"""Robust accuracy: run a suite, keep each input's worst point, and judge it afresh."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import EllipsisType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_crdp.attacks.base import DRAWS, Rows, checked_victim, search_groups
from lit_crdp.attacks.loop import choose
from lit_crdp.attacks.search import Search
from lit_crdp.attacks.settings import Suite, agreed_ball, attacks_of, with_draws
from lit_crdp.attacks.stage import Stage
from lit_crdp.attacks.suites import ATTACKS, PARTIAL_SHARE, SUITES, examine
from lit_crdp.attacks.victims import Criterion, Judgement, Victim
from lit_crdp.errors import UserError, check_choice, check_count, check_number
from lit_crdp.execution import GRADIENT_PRECISIONS, measuring, seed_or_drawn, seeded
from lit_crdp.intervals import Share
from lit_crdp.outside import is_import_path
from lit_crdp.streams import Source, opened
from lit_crdp.threat import Ball, Box, get_norm

_NO_SUITE = "A single attack overstates robustness: report the standard suite's figure too."
_FOUND_BY_SEARCH = (
    "Gradient-free search fooled inputs that every gradient attack had missed, so more may be within reach. "
    "Try the thorough suite, or several seeds."
)
_STILL_GAINING = "The long attacks were still fooling inputs in their last pass. Try the thorough suite."
_SEARCH_SHARE = 0.01


@dataclass(frozen=True)
class AttackResult(Rows):
    """One row for each input, on the inputs' device."""

    points: Tensor  # the worst point found
    clean: Tensor  # 0 or 1 at the input itself, or the expected share right
    robust: Tensor  # the same at `points`
    distance: Tensor  # from the input to its point
    surely_fooled: Tensor  # wrong at `points` beyond sampling error
    answer: Tensor  # at `points`, the most frequent if the model is randomized; -1 for an abstention
    fooled_by: list[str]  # the attack that found the point; "clean" if it gained nothing; "" if never wrong
    target: str  # what was judged: network, draw or vote
    doubts: list[str] = field(default_factory=list)  # a sentence for each reason why `robust` may be too high
    # An upper 95% bound on the mean accuracy that another pass of a suite's long attacks would take.
    further_gain: float | None = None

    @property
    def clean_accuracy(self) -> float:
        return self.clean.mean().item()

    @property
    def robust_accuracy(self) -> float:
        return self.robust.mean().item()

    @property
    def interval(self) -> Share:
        """Robust accuracy, with its image count and 95% interval."""
        return Share.of(self.robust_accuracy, len(self.robust))


def attack(
    model: nn.Module,
    inputs: Source,
    labels: Tensor | None = None,
    norm: str | None = None,
    radius: float | None = None,
    box: Box | EllipsisType = ...,
    seed: int | None = 0,
    *,
    suite: Suite = "standard",
    share: float | None = None,
    draws: int | None = None,
    precision: str = "auto",
    progress: Callable[[float], None] = lambda inputs: None,
    keep_points: bool = True,
    **goal: Any,
) -> AttackResult:
    """Attack each input with the suite for this kind of model, and keep its worst point.

    Args:
        inputs: A tensor, or a Dataset or DataLoader, which is streamed and brings its own labels.
        norm, radius: By default those of the attacks in `suite`, and else linf and 0.3.
        box: The range of the inputs: by default [0, 1]. None for inputs that are not pixels.
        seed: None draws one from torch's random state.
        suite: standard, thorough, the name of one attack, or attacks, functions or an import path of your
            own. A norm, radius, box or draws that one of those states must agree with the call's.
        share: Attack only this share of the inputs, evenly spread. 0.3 for the partial suite, and else 1.
        draws: Draws of a randomized model that each gradient averages. By default 8.
        precision: Of the gradients. Success is always judged in the model's own precision.
        progress: Told how many more inputs' worth of work is done.
        keep_points: False leaves `points` empty, so that memory does not grow with the images.
        goal: The fields of `Criterion`, such as `target="vote"`.
    """
    threat = _threat(norm, radius, box, suite)
    (first, labels), batches = opened(inputs, labels, threat["box"])
    if labels is None:
        raise UserError("An attack needs the labels of its images.")
    ball = Ball(first, get_norm(threat["norm"]), threat["radius"], threat["box"])
    check_count("draws", DRAWS if draws is None else draws)
    precision, share = check_choice("precision", precision, GRADIENT_PRECISIONS), share_in_force(suite, share)
    victim = checked_victim(
        model, first, labels, ball.box, Criterion(**goal), draws or DRAWS, thoroughly=True
    )
    with measuring(victim.model, victim.example.device):
        stages, doubts = _stages(suite, victim, ball, draws)
    is_suite = any(stage.closest_only for stage in stages)
    if precision == "auto" and not is_suite:
        precision = "float32"  # nothing else would recover what rounding makes an attack miss

    last_gains: list[float] = []
    further_gains: list[float] = []

    def work(search: Search) -> AttackResult:
        search.offer(search.everyone, search.ball.centre)
        clean = search.right.clone()
        search.fooled |= ~_spread(len(clean), share if ball.radius > 0 else 0).to(clean.device)
        for stage in stages:
            stage.run(search, precision)
            progress(len(clean) / len(stages))
        last_gains.append(search.last_gain)
        further_gains.append(search.further_gain)
        found = _judged(search, clean, first.device)
        return found if keep_points else replace(found, points=found.points[:0].clone())

    result = AttackResult.joined(list(search_groups(work, victim, ball, batches, seed)))
    if share < 1:
        doubts.append(f"Only {share:.0%} of the images were attacked, so this is no robust accuracy.")
    # For one draw, the last attack to gain anything at all gets the name.
    searched = sum(name in ("square", "patches", "spsa") for name in result.fooled_by) * (
        result.target != "draw"
    )
    if not doubts and searched > _SEARCH_SHARE * len(result.robust):
        doubts.append(_FOUND_BY_SEARCH)
    if sum(last_gains) > _SEARCH_SHARE * len(result.robust) and victim.exact:
        doubts.append(_STILL_GAINING)
    further = min(sum(further_gains) / len(result.robust), result.robust_accuracy) if is_suite else None
    return replace(result, doubts=doubts if ball.radius > 0 else [], further_gain=further)


def robust_accuracy(
    model: nn.Module,
    inputs: Source,
    labels: Tensor | None = None,
    norm: str | None = None,
    radius: float | None = None,
    **options: Any,
) -> float:
    """Accuracy under `attack`, whose options it takes. For a randomized model, expected accuracy."""
    return attack(model, inputs, labels, norm, radius, keep_points=False, **options).robust_accuracy


def suite_name(name: str) -> str:
    return name if is_import_path(name) else check_choice("The attack", name, [*SUITES, *ATTACKS])


def share_in_force(suite: Suite, share: float | None) -> float:
    if share is None:
        return PARTIAL_SHARE if isinstance(suite, str) and suite_name(suite) == "partial" else 1.0
    check_number("share", share, at_least=0, at_most=1)
    return share


def _threat(norm: str | None, radius: float | None, box: Box | EllipsisType, suite: Suite) -> dict[str, Any]:
    given: dict[str, Any] = {} if box is ... else {"box": box}
    if norm is not None:
        given["norm"] = get_norm(norm).name
    if radius is not None:
        check_number("radius", radius, at_least=0)
        given["radius"] = radius
    return agreed_ball(suite, **given)


def _stages(suite: Suite, victim: Victim, ball: Ball, draws: int | None) -> tuple[list[Stage], list[str]]:
    """The stages, and the doubts that they will leave. Attacks that the caller names run as they are."""
    name = suite_name(suite) if isinstance(suite, str) else ""
    if name not in SUITES:
        return [Stage(with_draws(one, draws)) for one in attacks_of(suite) or [ATTACKS[name]]], [_NO_SUITE]
    if ball.radius == 0:
        return [Stage(ATTACKS["fgsm"])], []  # which gets no rows, and so only reports progress
    found = examine(victim, ball)
    return found.stages(name), list(found.doubts)


def _spread(count: int, share: float) -> Tensor:
    """A mask of `share` of the rows, evenly spread, so that data in class order loses no class."""
    return (torch.arange(count + 1, dtype=torch.float64) * share + 0.5).floor().diff() > 0


def _judged_afresh(search: Search) -> tuple[Tensor, Tensor, Judgement]:
    """Points, clean accuracy and the verdict at the points. The draws that chose a point flatter it."""
    victim, centre, labels = search.victim, search.ball.centre, search.labels
    moved = (search.points != centre).flatten(1).any(1)
    if victim.target == "draw":
        before = victim.judge(centre, labels, final=True)
        verdict = Judgement(*map(torch.clone, before))
        if moved.any():
            after = victim.judge(search.points[moved], labels[moved], final=True)
            for column, values in zip(verdict, after, strict=True):
                column[moved] = values
        return search.points, before.right, verdict
    # An input is robust only if both votes are right. With the same draws, a close vote is not risked twice.
    stream = (centre.device, seed_or_drawn())
    with seeded(*stream):
        before = victim.judge(centre, labels, final=True)
    with seeded(*stream):
        after = victim.judge(search.points, labels, final=True) if moved.any() else before
    moved &= after.right <= before.right
    verdict = Judgement(*(new.where(moved, old) for new, old in zip(after, before, strict=True)))
    return choose(moved, search.points, centre), before.right, verdict


def _judged(search: Search, clean: Tensor, device: torch.device) -> AttackResult:
    points, verdict = search.points, Judgement(search.right, search.error, search.right == 0, search.answer)
    if not search.victim.exact:
        points, clean, verdict = _judged_afresh(search)
    distance = search.ball.norm.length(points - search.ball.centre)
    unaided = np.where((clean < 1).cpu().numpy(), "clean", "")
    names = np.where((verdict.right < clean).cpu().numpy(), search.found_by, unaided)
    points, clean, robust, distance, sure, answer = (
        column.to(device)
        for column in (points, clean, verdict.right, distance, verdict.fooled, verdict.answer)
    )
    return AttackResult(points, clean, robust, distance, sure, answer, names.tolist(), search.victim.target)
