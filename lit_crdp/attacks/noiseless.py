"""Attack a noisy ensemble through its twin without noise, whose members can be judged exactly."""

from dataclasses import dataclass

from torch import Tensor

from lit_crdp.attacks.adaptive import APGD
from lit_crdp.attacks.base import Attack, victim_of
from lit_crdp.attacks.climber import LatticeClimber
from lit_crdp.attacks.search import Search
from lit_crdp.attacks.stage import Stage
from lit_crdp.classifiers import without_noise
from lit_crdp.threat import per_row

_STAGES = (Stage(APGD(steps=30)), Stage(APGD(steps=30, loss="expected")), Stage(LatticeClimber()))


@dataclass
class Noiseless(Attack):
    """Under light noise, sampling hides the narrow places where several members fail together."""

    def apply(self, search: Search, rows: Tensor, precision: str) -> None:
        noisy, ball = search.victim, search.around(rows)
        victim = victim_of(without_noise(noisy.model), noisy.example, noisy.goal, noisy.draws.repeats)
        twin = Search(victim, ball, search.labels[rows])
        twin.offer(twin.everyone, ball.centre)
        for stage in _STAGES:
            stage.run(twin, precision)
        search.offer(rows, twin.points)
        # Attacks stop just past the boundary, from where noise often leads back.
        shift = twin.points - ball.centre
        stretch = ball.radius / per_row(ball.norm.length(shift), shift).clamp_min(1e-12)
        search.offer(rows, ball.project(ball.centre + stretch * shift))
