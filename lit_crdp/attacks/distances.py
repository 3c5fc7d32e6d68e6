"""The distance from each input to its nearest fooling point, which gives robust accuracy at every radius."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from lit_crdp.attacks.base import DRAWS, Rows, checked_victim, search_groups, victim_of
from lit_crdp.attacks.boundary import BoundaryStep
from lit_crdp.attacks.gradient_free import Patches, Square
from lit_crdp.attacks.nearest import Nearest
from lit_crdp.attacks.search import Search
from lit_crdp.attacks.stage import Stage
from lit_crdp.attacks.suites import Examination, examine
from lit_crdp.attacks.trails import POLISH, TARGETS, Trails
from lit_crdp.attacks.victims import Criterion, Victim
from lit_crdp.errors import UserError, check_count
from lit_crdp.execution import measuring
from lit_crdp.streams import Source, opened
from lit_crdp.threat import PIXELS, Ball, Box, get_norm

_SCOUT, _APPROACH = BoundaryStep(4, (0.6, 0.3), memory=0), BoundaryStep(20, (0.5, 0.05))
_ATTEMPTS = 8
_LONG = BoundaryStep(200, (0.6, 0.01), memory=0.9)  # on a smooth boundary, many gradients see past the kinks
_RUGGED_GAIN = 0.02  # a mean share of the distances
_WORTHWHILE = 0.025  # of the distances' spread, which holds 50 points of the curve
_SPREADS = (0.05, 1.0)
_LEAST_CUT = {True: 0.01, False: 0.04}  # of a distance, by whether verdicts are exact
_MOST_CUT, _CUT_FACTOR = 0.6, 4
_MOST_ROUNDS, _UNFINISHED_SHARE = 12, 0.01
_STILL_GAINING = "The distances were still shrinking when the search ended, so some are too large."
_PHASES = 3


@dataclass(frozen=True)
class NearestPoints(Rows):
    """One row for each input, on the inputs' device."""

    points: Tensor  # the nearest fooling point, or else the input
    distance: Tensor  # 0 where the input itself is wrong, and inf where no fooling point was found
    sure_distance: Tensor  # the same, for a vote that is wrong beyond sampling error
    answer: Tensor  # at `points`; -1 for an abstention
    fooled_by: list[str]  # as in AttackResult
    target: str  # what was judged: network or vote
    doubts: list[str]  # a sentence for each reason why the distances may be too large


def min_distance(
    model: nn.Module, inputs: Source, labels: Tensor | None = None, norm: str = "l2", **options: Any
) -> Tensor:
    """Each input's distance to the nearest fooling point found: 0 if it is wrong, inf if there is none.

    `(min_distance(...) > radius).float().mean()` bounds robust accuracy at any radius from above. A
    randomized model is judged by its vote. The options are those of `nearest_points`.
    """
    return nearest_points(model, inputs, labels, norm, keep_points=False, **options).distance


def nearest_points(
    model: nn.Module,
    inputs: Source,
    labels: Tensor | None = None,
    norm: str = "l2",
    box: Box = PIXELS,
    seed: int | None = 0,
    *,
    draws: int = DRAWS,
    progress: Callable[[float], None] = lambda inputs: None,
    keep_points: bool = True,
    **goal: Any,
) -> NearestPoints:
    """Walk along the boundary towards each input, then let the standard suite try to get nearer.

    The arguments are those of `attack`.
    """
    (first, labels), batches = opened(inputs, labels, box)
    if labels is None:
        raise UserError("An attack needs the labels of its images.")
    check_count("draws", draws)
    if (criterion := Criterion(goal.pop("target", "vote"), **goal)).target != "vote":
        raise UserError("A single draw has no nearest fooling point: leave target at vote.")
    ball = Ball(first, get_norm(norm), 0.0, box)
    victim = checked_victim(model, first, labels, box, criterion, draws, thoroughly=True)
    with measuring(victim.model, victim.example.device):
        found = examine(victim, replace(ball, radius=first.std(correction=0).item()))
        stages, guide = _checks(found), _guide(found)

    def work(search: Search) -> NearestPoints:
        nearest = Nearest(victim, search.ball, search.labels)
        step = len(search.labels) / _PHASES
        converged = len(nearest.right) == 0 or _approach(nearest, stages, guide, lambda: progress(step))
        sure = nearest.confirm()
        progress(step if len(nearest.right) else len(search.labels))
        points = nearest.points if keep_points else nearest.points[:0].clone()
        points, distance, sure, answer = (
            column.to(first.device) for column in (points, nearest.distance, sure, nearest.answer)
        )
        doubts = found.doubts + [_STILL_GAINING] * (not converged)
        return NearestPoints(points, distance, sure, answer, nearest.found_by.tolist(), victim.target, doubts)

    return NearestPoints.joined(list(search_groups(work, victim, ball, batches, seed)))


def _approach(
    nearest: Nearest, stages: list[Stage], guide: Victim | None, advance: Callable[[], None]
) -> bool:
    """Returns whether the distances stopped shrinking."""
    is_rugged = guide is not None and _from_the_inputs(nearest, guide)
    _from_anywhere(nearest)
    advance()
    if guide and is_rugged:
        _from_afar(nearest, guide)
    advance()
    return _undercut(nearest, stages, guide)


def _checks(found: Examination) -> list[Stage]:
    """The standard suite. On a plain network it seldom beats the walks, so it starts on a few inputs."""
    stages = found.stages("standard")
    if not found.is_plain:
        return stages
    # Of the long attacks, only those without gradients can see what the walks cannot.
    patches = [Stage(stage.attack) for stage in stages if isinstance(stage.attack, Patches)]
    others = (stage for stage in stages if not stage.closest_only or isinstance(stage.attack, Square))
    return patches + [replace(stage, closest_only=True, passes=1) for stage in others]


def _guide(found: Examination) -> Victim | None:
    """The form of the model whose gradients lead the walks, if any has gradients."""
    if found.hidden:
        return _guide(found.hidden)
    victim, masking = found.victim, found.masking
    if masking.has_twin and masking.twin_has_gradients:
        return victim_of(masking.twin(peaked=False), victim.example, victim.goal, victim.draws.repeats)
    return victim if masking.has_gradients else None


def _from_the_inputs(nearest: Nearest, guide: Victim) -> bool:
    """Short walks to many classes, longer ones to the nearest few, and a fine one to the nearest of all.

    Returns whether the boundary is rugged, which shows in what a kick gains on the plain walks.
    """
    rows, is_rugged = nearest.right, False
    ball = nearest.ball[rows]
    trails = Trails.towards(guide, ball, nearest.labels[rows], ball.centre, TARGETS if guide.exact else 3)
    trails.walk(_SCOUT)
    trails = trails.best(3 if guide.exact else 1)
    trails.walk(_APPROACH)
    if guide.exact:
        plain = trails.best()
        trails = replace(
            trails.best(2), ball=nearest.around(rows, ball.norm.length(plain.points - ball.centre))
        )
        trails.kick()
        gain = (1 - trails.best().distance / plain.distance).nan_to_num(1.0).mean().item()
        is_rugged = gain > _RUGGED_GAIN
    _finish(nearest, rows, trails, POLISH if is_rugged else _LONG)
    return is_rugged


def _finish(nearest: Nearest, rows: Tensor, trails: Trails, polish: BoundaryStep = POLISH) -> None:
    trails = trails.best()
    if trails.victim.exact:
        trails.walk(polish)
    nearest.offer(rows, trails.points, "boundary")


def _from_anywhere(nearest: Nearest) -> None:
    """Where no gradient led to a fooling point, another input or noise is at least a start."""
    centre, rows = nearest.ball.centre, nearest.right
    for attempt in range(1, _ATTEMPTS + 1):
        if len(rows := rows[nearest.distance[rows].isinf()]) == 0:
            return
        noise = attempt * (centre.std(correction=0) + 0.1) * torch.randn_like(centre[rows])
        nearest.offer(rows, centre[(rows + attempt) % len(centre)], "other input")
        nearest.offer(rows, nearest.ball.in_box(centre[rows] + noise), "noise")


def _from_afar(nearest: Nearest, guide: Victim) -> None:
    """A rugged boundary has nearer places than the first walks found."""
    if len(rows := nearest.right[nearest.distance[nearest.right].isfinite()]):
        trails = Trails.from_afar(guide, nearest.around(rows, nearest.distance[rows]), nearest.labels[rows])
        trails.race(_WORTHWHILE * _spread(nearest.distance[rows]))
        _finish(nearest, rows, trails)


def _spread(distance: Tensor) -> float:
    """The interquartile range over the median, within limits, since a few inputs tell little of it."""
    low, median, high = distance.nan_to_num().quantile(distance.new_tensor([0.25, 0.5, 0.75]))
    return ((high - low) / median).nan_to_num().clamp(*_SPREADS).item()


def _undercut(nearest: Nearest, stages: list[Stage], guide: Victim | None) -> bool:
    """Run the stages in a ball just inside each distance, and again where they gain. Returns if that ended.

    Attacks stop at their first success. Where a walk cannot go on from there, the ball shrinks faster after
    each success and slower after each failure.
    """
    victim, rows = nearest.victim, nearest.right
    least = _LEAST_CUT[victim.exact]
    cut = torch.full_like(nearest.distance, least)
    for number in range(_MOST_ROUNDS):
        radii = ((1 - cut[rows]) * nearest.distance[rows]).nan_to_num(posinf=_span(nearest.ball))
        search = Search(victim, nearest.around(rows, radii), nearest.labels[rows])
        search.offer(search.everyone, search.ball.centre)
        if victim.exact:
            search.attack_name = "boundary"
            search.offer(search.everyone, search.ball.project(nearest.points[rows]))
        useful = [stage for stage in stages if stage.run(search, "float32")]
        stages = useful if number == 0 else stages
        nearest.offer(rows, search.points, search.found_by)
        found = nearest.distance[rows]
        gained = found <= radii * (1 + least / 10)
        if guide and guide.exact and len(won := rows[gained]):
            problem = nearest.ball[won], nearest.labels[won], nearest.points[won]
            _finish(nearest, won, Trails.towards(guide, *problem, classes=1))
        walked = nearest.distance[rows] < found * (1 - least / 10)
        factor = torch.where(gained, _CUT_FACTOR, 1 / _CUT_FACTOR).masked_fill(gained & walked, 1)
        cut[rows] = (cut[rows] * factor).clamp_max(_MOST_CUT)
        if len(rows := rows[cut[rows] > least / 2]) == 0:
            break
    return len(rows) <= _UNFINISHED_SHARE * len(nearest.labels)


def _span(ball: Ball) -> float:
    """A radius that reaches all of the box, or without one far beyond all inputs."""
    width = 4 * ball.centre.abs().max().item() + 1 if ball.box is None else ball.box[1] - ball.box[0]
    return ball.norm.length(torch.full_like(ball.centre[:1], width)).item()
