"""Robust accuracy: run a suite, keep each input's worst point, and judge it afresh."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_crdp.attacks.base import DRAWS, Attack, checked_victim, search_groups
from lit_crdp.attacks.search import Search
from lit_crdp.attacks.stage import Stage
from lit_crdp.attacks.suites import ATTACKS, PARTIAL_SHARE, SUITES
from lit_crdp.attacks.victims import Goal, Victim
from lit_crdp.errors import UserError, check_choice, check_count, check_number
from lit_crdp.execution import GRADIENT_PRECISIONS
from lit_crdp.intervals import Share
from lit_crdp.threat import PIXELS, Ball, Box, get_norm

Suite = str | Attack | Sequence[Attack]


@dataclass(frozen=True)
class AttackResult:
    """One row for each input, on the inputs' device."""

    points: Tensor  # the worst point found
    clean: Tensor  # 0 or 1 at the input itself, or the expected share right
    robust: Tensor  # the same at `points`
    distance: Tensor  # from the input to its point
    surely_fooled: Tensor  # wrong at `points` beyond sampling error
    fooled_by: list[str]  # the attack that found the point; "clean" if it gained nothing; "" if never wrong
    target: str  # what was judged: network, draw or vote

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

    @classmethod
    def joined(cls, parts: Sequence["AttackResult"]) -> "AttackResult":
        names = [name for name, value in vars(parts[0]).items() if isinstance(value, Tensor)]
        rows: dict[str, Any] = {name: torch.cat([getattr(part, name) for part in parts]) for name in names}
        return replace(parts[0], fooled_by=[name for part in parts for name in part.fooled_by], **rows)


def attack(
    model: nn.Module,
    inputs: Tensor,
    labels: Tensor,
    norm: str = "linf",
    radius: float = 0.3,
    box: Box = PIXELS,
    seed: int | None = 0,
    *,
    suite: Suite = "standard",
    share: float | None = None,
    draws: int = DRAWS,
    precision: str = "auto",
    progress: Callable[[float], None] = lambda inputs: None,
    **goal: Any,
) -> AttackResult:
    """Attack each input with the suite for this kind of model, and keep its worst point.

    Args:
        box: None for inputs that are not pixels.
        seed: None draws one from torch's random state.
        suite: standard, thorough, the name of one attack, or attacks of your own, which take this ball.
        share: Attack only this share of the inputs, evenly spread. 0.3 for the partial suite, and else 1.
        draws: Draws of a randomized model that each gradient averages.
        precision: Of the gradients. Success is always judged in the model's own precision.
        progress: Told how many more inputs' worth of work is done.
        goal: The fields of `Goal`, such as `target="vote"`.
    """
    check_number("radius", radius, at_least=0)
    check_count("draws", draws)
    ball, labels = Ball(inputs, get_norm(norm), radius, box), torch.as_tensor(labels)
    precision, share = check_choice("precision", precision, GRADIENT_PRECISIONS), share_in_force(suite, share)
    victim = checked_victim(model, inputs, labels, box, Goal(**goal), draws)
    stages = _stages(suite, victim, inputs[0].numel())
    if precision == "auto" and not any(stage.closest_only for stage in stages):
        precision = "float32"  # nothing else would recover what rounding makes an attack miss

    def work(search: Search) -> AttackResult:
        search.offer(search.everyone, search.ball.centre)
        clean = search.right.clone()
        search.beaten |= ~_spread(len(clean), share if radius > 0 else 0).to(clean.device)
        for stage in stages:
            stage.run(search, precision)
            progress(len(clean) / len(stages))
        return _judged(search, clean, inputs.device)

    return AttackResult.joined(search_groups(work, victim, ball, labels, seed))


def robust_accuracy(
    model: nn.Module, inputs: Tensor, labels: Tensor, norm: str = "linf", radius: float = 0.3, **options: Any
) -> float:
    """Accuracy under `attack`, whose options it takes. For a randomized model, expected accuracy."""
    return attack(model, inputs, labels, norm, radius, **options).robust_accuracy


def suite_name(name: str) -> str:
    return check_choice("The attack", name, [*SUITES, *ATTACKS])


def share_in_force(suite: Suite, share: float | None) -> float:
    if share is None:
        return PARTIAL_SHARE if isinstance(suite, str) and suite_name(suite) == "partial" else 1.0
    check_number("share", share, at_least=0, at_most=1)
    return share


def _stages(suite: Suite, victim: Victim, values: int) -> list[Stage]:
    if isinstance(suite, str):
        name = suite_name(suite)
        return SUITES[name](victim, values) if name in SUITES else [Stage(ATTACKS[name])]
    attacks = [suite] if isinstance(suite, Attack) else list(suite)
    if not attacks or not all(isinstance(one, Attack) for one in attacks):
        raise UserError("suite must be a name, or one or more attacks such as PGD(steps=100).")
    return [Stage(one) for one in attacks]


def _spread(count: int, share: float) -> Tensor:
    """A mask of `share` of the rows, evenly spread, so that data in class order loses no class."""
    return (torch.arange(count + 1, dtype=torch.float64) * share + 0.5).floor().diff() > 0


def _judged(search: Search, clean: Tensor, device: torch.device) -> AttackResult:
    victim, centre = search.victim, search.ball.centre
    distance = search.ball.norm.length(search.points - centre)
    robust, surely_fooled = search.right, search.right == 0
    if not victim.exact:
        # The draws that chose a point flatter it, so the reported figures take new ones.
        clean, _, surely_fooled = victim.judge(centre, search.labels, final=True)
        robust, moved = clean.clone(), distance > 0
        if moved.any():
            verdict = victim.judge(search.points[moved], search.labels[moved], final=True)
            robust[moved], surely_fooled[moved] = verdict.right, verdict.beaten
    unaided = np.where((clean < 1).cpu().numpy(), "clean", "")
    names = np.where((robust < clean).cpu().numpy(), search.found_by, unaided)
    points, clean, robust, distance, surely_fooled = (
        column.to(device) for column in (search.points, clean, robust, distance, surely_fooled)
    )
    return AttackResult(points, clean, robust, distance, surely_fooled, names.tolist(), victim.target)
