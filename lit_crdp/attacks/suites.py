"""Which attacks run on each kind of model, and on which inputs."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from lit_crdp.attacks.apgd import APGD, Funnel
from lit_crdp.attacks.base import Attack, victim_of
from lit_crdp.attacks.climber import LatticeClimber
from lit_crdp.attacks.differences import FiniteDifferences
from lit_crdp.attacks.gradient_free import SPSA, Patches, Square
from lit_crdp.attacks.hidden import doubts_about_members, reveal
from lit_crdp.attacks.masking import Masking, diagnose
from lit_crdp.attacks.pgd import FGSM, PGD
from lit_crdp.attacks.stage import Stage
from lit_crdp.attacks.stairs import Snap, Stairs
from lit_crdp.attacks.trails import BoundaryWalk
from lit_crdp.attacks.twins import BPDA, Members, Noiseless
from lit_crdp.attacks.victims import Victim
from lit_crdp.classifiers import without_noise
from lit_crdp.classifiers.ensembles import WeightedMembers
from lit_crdp.threat import Ball

log = logging.getLogger(__name__)
PARTIAL_SHARE = 0.3
_DEPTHS_UNDER_NOISE = (0.0, 0.1, 0.3)  # noise leads back from a point just past a step


@dataclass(frozen=True)
class Examination:
    """What a model needs of a suite. `hidden` is about the ensemble that a user's module hides, if any."""

    victim: Victim
    norm: str
    masking: Masking
    hidden: "Examination | None"
    doubts: list[str]

    @property
    def is_plain(self) -> bool:
        """Whether the model is one deterministic network with sound gradients."""
        is_single = self.victim.exact and len(self.victim.draws) == 1 and not (self.hidden or self.doubts)
        return is_single and all(finding.smooth and not finding.has_twin for finding in self.masking.findings)

    def stages(self, suite: str) -> list[Stage]:
        own = SUITES[suite](self.victim, self.masking, self.norm)
        if self.hidden is None:
            return own
        return [Stage(Members(twin=self.hidden.victim.model, stages=self.hidden.stages(suite))), *own]


def examine(victim: Victim, ball: Ball) -> Examination:
    """On the victim's example inputs. Call it under `measuring`."""

    def masking_of(one: Victim) -> Masking:
        return diagnose(one.model, ball.around(one.example), one.goal.scores == "soft")

    masking, norm = masking_of(victim), ball.norm.name
    hidden, doubts = None, masking.doubts
    if revealed := reveal(victim.model, victim.example, victim.classes):
        twin = victim_of(revealed.twin, victim.example, victim.goal, victim.draws.repeats)
        hidden = Examination(twin, norm, masking_of(twin), None, [])
        # A vote has no gradient of its own: what counts is whether its members have.
        doubts = hidden.masking.doubts + revealed.doubts
    else:
        doubts += doubts_about_members(victim.model, victim.example, victim.classes)
    for doubt in doubts:
        log.warning(doubt)
    return Examination(victim, norm, masking, hidden, doubts)


def standard(victim: Victim, masking: Masking, norm: str) -> list[Stage]:
    """Short attacks on every input, then long ones where those came closest."""
    square = Square(steps=min(5000, 250 * victim.example[0].numel()), trial_first=not masking.doubts)
    stages = _with_gradients(_gradient_stages(victim), masking) + _for_masks(victim, masking, norm)
    if not masking.twin_has_gradients:
        stages += [Stage(SPSA()), *([Stage(square)] if victim.exact else [])]
    if victim.exact and norm == "linf":
        stages += [Stage(Patches(), closest_only=True, passes=1)]
    last = Stage(square, closest_only=True) if victim.exact else _under_noise(SPSA(steps=25))
    if masking.saturates:  # a search needs outputs that change
        stages += [Stage(BPDA(twin=masking.twin(peaked=False), stages=[last]))]
    return [*stages, last]


def thorough(victim: Victim, masking: Masking, norm: str) -> list[Stage]:
    """The standard suite, then long attacks on every input."""
    long = [Stage(APGD()), Stage(Funnel(loss="margin")), Stage(APGD(loss="dlr"))]
    check = Square() if victim.exact else SPSA()
    return [*standard(victim, masking, norm), *_with_gradients(long, masking), Stage(check)]


def _gradient_stages(victim: Victim) -> list[Stage]:
    climber = [Stage(LatticeClimber())] if len(victim.draws.members) > 1 else []
    if not victim.exact:
        ensemble = isinstance(without_noise(victim.model), WeightedMembers)
        return [
            Stage(APGD(steps=30, random_start=False)),
            Stage(APGD(steps=20, loss="expected", random_start=False)),
            Stage(APGD(steps=15, loss="margin", targets=2, random_start=False)),
            *([Stage(Noiseless())] if ensemble else []),
            *climber,
            _under_noise(APGD(steps=20, loss="margin")),
            _under_noise(Funnel(steps=40)),
        ]
    return [
        Stage(FGSM()),
        Stage(APGD(steps=30)),
        Stage(Funnel(steps=40)),
        *([Stage(APGD(steps=30, loss="expected"))] if len(victim.draws) > 1 else []),
        Stage(APGD(steps=10, loss="margin")),
        *climber,
        Stage(BoundaryWalk(), closest_only=True),
        Stage(APGD(loss="dlr", targets=3), closest_only=True),
    ]


def _under_noise(attack: Attack) -> Stage:
    """A long attack on a sampled model, where luck alone looks like a small gain in every pass."""
    return Stage(attack, closest_only=True, passes=2)


def _with_gradients(stages: list[Stage], masking: Masking) -> list[Stage]:
    """The stages on the unmasked twin, if there is one, and on the model itself, if it has gradients."""
    through_twin = masking.has_twin and masking.twin_has_gradients
    first = [Stage(BPDA(twin=masking.twin(peaked=True), stages=stages))] if through_twin else []
    return first + (stages if masking.has_gradients else [])


def _for_masks(victim: Victim, masking: Masking, norm: str) -> list[Stage]:
    """What an ordinary network never meets: attacks on its rounding, and finite differences."""
    stages = _for_rounding(victim, masking, norm) if masking.twin_has_gradients else []
    if not masking.confirmed:
        differences = FiniteDifferences(staircase=masking.staircase)
        stages += [Stage(differences, closest_only=masking.twin_has_gradients, passes=1)]
    if stages and masking.has_twin:
        return [Stage(BPDA(twin=masking.twin(peaked=False), stages=stages))]
    return stages


def _for_rounding(victim: Victim, masking: Masking, norm: str) -> list[Stage]:
    stages = []
    if (codec := masking.codec) and victim.exact:
        stages += [
            Stage(Stairs(steps=10, targets=3, quantiser=codec)),
            Stage(Stairs(steps=30, targets=3, quantiser=codec, depth=0.15), closest_only=True),
        ]
    if (staircase := masking.staircase) is None or norm == "linf":  # whose corners are the best points anyway
        return stages
    if not victim.exact:
        return [
            Stage(Stairs(steps=5, targets=2, quantiser=staircase, depth=at)) for at in _DEPTHS_UNDER_NOISE
        ]
    return [
        *stages,
        Stage(Stairs(steps=5, quantiser=staircase)),
        Stage(Snap(steps=30, quantiser=staircase)),
        Stage(Stairs(steps=40, targets=3, quantiser=staircase), closest_only=True),
    ]


SUITES: dict[str, Callable[[Victim, Masking, str], list[Stage]]] = {
    "standard": standard,
    "thorough": thorough,
}
_PAPER = PGD(steps=40, step_size=2 / 255, random_start=False)
ATTACKS: dict[str, Attack] = {
    "paper": _PAPER,
    "partial": _PAPER,
    "fgsm": FGSM(),
    "pgd": PGD(),
    "apgd-ce": APGD(),
    "apgd-dlr": APGD(loss="dlr"),
    "funnel": Funnel(),
    "boundary": BoundaryWalk(),
    "square": Square(),
    "spsa": SPSA(),
    "lattice-climber": LatticeClimber(),
}
