"""Boundary walks to several classes for each input, repeated from their best points while they gain."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from lit_crdp.attacks.base import Attack, search_size
from lit_crdp.attacks.boundary import BoundaryStep, anneal, walk
from lit_crdp.attacks.rules import AnnealedStep
from lit_crdp.attacks.search import Search
from lit_crdp.attacks.victims import Victim
from lit_crdp.errors import check_count
from lit_crdp.threat import Ball, per_row

TARGETS = 9
POLISH = BoundaryStep(70, (0.2, 0.004), memory=0.6)
_AFTER_KICK, _AFTER_START = BoundaryStep(8, (0.15, 0.05)), BoundaryStep(2, (0.2, 0.1))
_AT_ONCE = 3  # trails of each input that are kicked together
_KICKS_BETWEEN_STARTS = 4
_RETURNS = 5  # a distance that so many kicks have found is seldom beaten
_HOPE = 4.0  # what all kicks may gain, in multiples of the ruggedness
_FADING = 0.8  # what an input may still gain falls with this power of its kicks
_NEAR = 1.03  # in radii: a polish can gain this much


class _Effort(NamedTuple):
    start: AnnealedStep  # from a random point
    kick: AnnealedStep
    most_kicks: int
    most_rugged: float  # the largest share of a distance that counts as one kick's change


_EFFORTS = {
    "l1": _Effort(
        AnnealedStep(18, (2.5, 1.5), (0.4, 0.2), blur=4.0, memory=0.5),
        AnnealedStep(54, (1.8, 1.1), (0.35, 0.06), blur=3.5, memory=0.5),
        most_kicks=32,
        most_rugged=0.22,
    ),
    "l2": _Effort(
        AnnealedStep(18, (1.8, 1.2), (0.8, 0.2), blur=6.0, memory=0.5),
        AnnealedStep(54, (1.3, 0.95), (0.8, 0.2), blur=8.0),
        most_kicks=32,
        most_rugged=0.1,
    ),
    "linf": _Effort(
        AnnealedStep(18, (1.0, 1.0), (0.6, 0.2), blur=0.2),
        AnnealedStep(76, (1.0, 1.0), (0.15, 0.1), blur=0.2),
        most_kicks=8,  # `Patches` gains more than further kicks do
        most_rugged=0.1,
    ),
}


@dataclass
class Trails:
    """Each trail has one of the ball's rows as its owner, a class, and its nearest point of that class.

    All rows own equally many trails, which lie side by side.
    """

    victim: Victim
    ball: Ball
    labels: Tensor
    owners: Tensor
    targets: Tensor
    points: Tensor
    distance: Tensor

    @classmethod
    def towards(cls, victim: Victim, ball: Ball, labels: Tensor, points: Tensor, classes: int) -> "Trails":
        """From `points`, to each of the wrong classes that are most likely there."""
        targets = victim.target_classes(points, labels)[:, :classes]
        owners = torch.arange(len(labels), device=labels.device).repeat_interleave(targets.shape[1])
        distance = points.new_full((len(owners),), torch.inf)
        return cls(victim, ball, labels, owners, targets.flatten(), points[owners], distance)

    @classmethod
    def from_afar(cls, victim: Victim, ball: Ball, labels: Tensor, classes: int = TARGETS) -> "Trails":
        """To each of the most likely wrong classes, from random points."""
        trails = cls.towards(victim, ball, labels, ball.centre, classes)
        trails._start_afar(trails.everyone)
        return trails

    @property
    def everyone(self) -> Tensor:
        return torch.arange(len(self.owners), device=self.owners.device)

    def walk(
        self, rule: BoundaryStep, trails: Tensor | None = None, first: AnnealedStep | None = None
    ) -> Tensor:
        """Walk from each trail's point, and keep the end if it is nearer. Returns the ends' distances.

        With `first`, it anneals before it walks: at the ball's radius, or at the input's distance if less.
        """
        trails = self.everyone if trails is None else trails
        reached, size = self.distance[trails], search_size(self.points[0].numel())
        radii = per_row(self.ball.radii.minimum(self._by_input(self.distance).amin(1)), self.points)
        ball = replace(self.ball, radius=radii)
        for part in (slice(start, start + size) for start in range(0, len(trails), size)):
            chosen, owners = trails[part], self.owners[trails[part]]
            problem = self.victim, ball[owners], self.labels[owners], self.targets[chosen]
            points = anneal(*problem, self.points[chosen], first) if first else self.points[chosen]
            points, reached[part] = walk(*problem, points, rule)
            nearer = (reached[part] <= self.distance[chosen]) | (not self.victim.exact)
            self.points[chosen[nearer]], self.distance[chosen[nearer]] = points[nearer], reached[part][nearer]
        return reached

    def best(self, count: int = 1) -> "Trails":
        """The nearest `count` trails of each input."""
        kept = self._ranked(self.distance)[:, :count].flatten()
        columns = {name: getattr(self, name)[kept] for name in ("owners", "targets", "points", "distance")}
        return replace(self, **columns)

    def kick(self, trails: Tensor | None = None) -> Tensor:
        """Leave each trail's point by annealing, and walk back to the boundary. Returns as `walk` does."""
        return self.walk(_AFTER_KICK, trails, self._effort.kick)

    def race(self, worthwhile: float | None = None) -> None:
        """Kick the most promising trails of each input, again and again (iterated local search).

        How far kicks end from where they began shows how rugged the boundary is. What further kicks can gain
        is a multiple of that, and falls with their number. An input goes on while that gain
        would take it into the ball, or else is the share `worthwhile` of a distance that few kicks have
        found. So a smooth boundary costs a few kicks, and on a rugged one most go to the doubtful inputs.
        """
        if not self.victim.exact:  # noise would pass for change
            return
        live, tries = torch.ones_like(self.labels).bool(), torch.ones_like(self.distance)
        # A trail's first kick also makes up for a short start, so first kicks have a ruggedness of their own.
        changes, are_first = self.distance[:0], live[:0]
        returns = torch.zeros_like(self.labels)  # kicks that ended at the input's best distance
        first_hope = hope = _HOPE * self._effort.most_rugged

        def promise() -> Tensor:
            return self.distance * (1 - torch.where(tries == 1, first_hope, hope / tries.sqrt()))

        for kicks in range(1, self._effort.most_kicks + 1):
            best = self.best()
            goal = self.ball.radii if worthwhile is None else (1 - worthwhile) * best.distance
            live &= (goal < best.distance) & (best.distance * (1 - hope / kicks**_FADING) < goal)
            if not live.any():
                return
            if kicks % _KICKS_BETWEEN_STARTS == 0:  # the least promising trail tries the best class afresh
                worst = self._ranked(promise())[live, -1]
                worst = worst[self.distance[worst] > best.distance[live]]
                self.targets[worst], tries[worst] = best.targets[self.owners[worst]], 1
                self._start_afar(worst)
            trails = self._ranked(promise())[live, :_AT_ONCE].flatten()
            trails = trails[promise()[trails] < goal[self.owners[trails]]]
            before, reached, owners = self.distance[trails], self.kick(trails), self.owners[trails]
            if worthwhile:
                returns = returns * (self.best().distance > (1 - worthwhile / 2) * best.distance)
                has_returned = reached < (1 + worthwhile / 2) * self.best().distance[owners]
                live &= returns.index_add_(0, owners, has_returned.long()) < _RETURNS
            changes = torch.cat([changes, (1 - before / reached).abs().clamp_max(self._effort.most_rugged)])
            are_first = torch.cat([are_first, tries[trails] == 1])
            tries[trails] += 1
            first_hope = _hope(changes[are_first], first_hope)
            hope = _hope(changes[~are_first], first_hope)

    def _start_afar(self, trails: Tensor) -> None:
        """Forget these trails' points, and give them a short kick from random ones."""
        self.points[trails] = self.ball[self.owners[trails]].random()
        self.distance[trails] = torch.inf
        self.walk(_AFTER_START, trails, self._effort.start)

    @property
    def _effort(self) -> _Effort:
        return _EFFORTS[self.ball.norm.name]

    def _ranked(self, values: Tensor) -> Tensor:
        """Each input's trails, in the order of their `values`."""
        return self._by_input(self.everyone).gather(1, self._by_input(values).argsort(stable=True))

    def _by_input(self, column: Tensor) -> Tensor:
        return column.reshape(len(self.labels), -1)


def _hope(changes: Tensor, if_unknown: float) -> float:
    """The share of a distance that all further kicks may gain, from the shares that kicks have changed."""
    if len(changes) == 0:
        return if_unknown
    return _HOPE * changes.nan_to_num().quantile(0.75).item()


@dataclass
class BoundaryWalk(Attack):
    """Start far away, and follow the boundary of each likely class inwards until it enters the ball.

    Args:
        targets: How many wrong classes it tries, the most likely first.
    """

    targets: int = TARGETS

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("targets", self.targets)

    @property
    def name(self) -> str:
        return "boundary"

    def apply(self, search: Search, rows: Tensor, precision: str) -> None:
        ball = search.around(rows)
        trails = Trails.from_afar(search.victim, ball, search.labels[rows], self.targets)
        trails.race()
        trails = trails.best()
        near = (trails.distance > ball.radii) & (trails.distance < _NEAR * ball.radii)
        trails.walk(POLISH, near.nonzero().squeeze(1))
        search.offer_rays(rows, trails.points)
