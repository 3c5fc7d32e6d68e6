"""Attacks that need only the model's outputs."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_crdp.attacks.apgd import SteppedAttack
from lit_crdp.attacks.loop import by_differences, by_value
from lit_crdp.attacks.losses import pooled_margin
from lit_crdp.attacks.rules import DecayingStep, RandomSquares, SmallSquares
from lit_crdp.attacks.search import Search

_KEEPING_UP = 0.5  # of the rise in error that the earlier attacks achieved
_MOST_ROUNDS, _HOPE = 16, 20  # a row goes on while so many rounds like its recent ones would fool it


@dataclass
class Square(SteppedAttack):
    """Random search on the model's outputs (Andriushchenko et al. 2020), with one query a step.

    Args:
        trial_first: Spend a tenth of the steps first, and the rest only where that has kept up with the
            earlier attacks. Where it has not, the gradients are sound.
    """

    steps: int = 5000
    trial_first: bool = False

    def apply(self, search: Search, rows: Tensor, precision: str) -> None:
        if self.trial_first:
            judge, labels = search.victim.judge, search.labels[rows]
            clean = judge(search.ball.centre[rows], labels).error
            reached = judge(self._search(search, rows, max(self.steps // 10, 1)), labels).error
            rows = search.still_robust(rows[reached - clean >= _KEEPING_UP * (search.error[rows] - clean)])
        if len(rows):
            self._search(search, rows, self.steps)

    def _search(self, search: Search, rows: Tensor, steps: int) -> Tensor:
        ball = search.around(rows)
        shape = list(ball.centre.shape)
        if len(shape) == 4:
            shape[2] = 1  # vertical stripes
        signs = ball.centre.new_empty(shape).normal_().sign().expand_as(ball.centre)
        start = ball.project(ball.centre + ball.radius * ball.norm.unit(signs))
        # Reduced precision would round away the small gains that the search lives on.
        return search.climb(rows, start, RandomSquares(steps), None, estimator=by_value, precision="float32")


@dataclass
class Patches(SteppedAttack):
    """Small squares, tried on the worst point so far, in rounds of `steps` while they bring it closer.

    A gradient sees one value of each max pool, but the pool's output falls only if all of them do.
    """

    steps: int = 200

    def apply(self, search: Search, rows: Tensor, precision: str) -> None:
        recent_gain = torch.zeros_like(search.error)
        for _ in range(_MOST_ROUNDS):
            before, rule = search.error.clone(), SmallSquares(self.steps)
            search.climb(rows, search.points[rows], rule, None, estimator=by_value, precision="float32")
            recent_gain = (search.error - before).maximum(recent_gain / 2)
            if len(rows := search.still_robust(rows[(_HOPE * recent_gain > -search.error)[rows]])) == 0:
                return


@dataclass
class SPSA(SteppedAttack):
    """Ascent along differences of outputs (Uesato et al. 2018), which noisy outputs do not mislead."""

    def apply(self, search: Search, rows: Tensor, precision: str) -> None:
        start, rule = search.ball.centre[rows], DecayingStep(self.steps)
        search.climb(rows, start, rule, pooled_margin, estimator=by_differences, precision="float32")
