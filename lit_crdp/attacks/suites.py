"""Which attacks run on each kind of model, and on which inputs."""

import logging
from collections.abc import Callable

from lit_crdp.attacks.adaptive import APGD, SPSA, Funnel, Square
from lit_crdp.attacks.base import Attack
from lit_crdp.attacks.climber import LatticeClimber
from lit_crdp.attacks.noiseless import Noiseless
from lit_crdp.attacks.pgd import FGSM, PGD
from lit_crdp.attacks.stage import Stage
from lit_crdp.attacks.victims import Victim
from lit_crdp.classifiers import without_noise
from lit_crdp.classifiers.ensembles import WeightedMembers

log = logging.getLogger(__name__)
PARTIAL_SHARE = 0.3


def standard(victim: Victim, values: int) -> list[Stage]:
    """Short attacks on every input, then long ones where those came closest. Inputs have `values` values."""
    several, square = len(victim.draws) > 1, Square(steps=min(5000, 250 * values))
    further = [Stage(LatticeClimber())] if len(victim.draws.members) > 1 else []
    if not victim.has_gradients:
        log.warning("The network gives no gradient, so only weaker attacks apply. Is it under torch.no_grad?")
        further += [Stage(SPSA()), *([Stage(square)] if victim.exact else [])]
    if not victim.exact:
        ensemble = isinstance(without_noise(victim.model), WeightedMembers)
        return [
            Stage(APGD(steps=30, random_start=False)),
            Stage(APGD(steps=20, loss="expected", random_start=False)),
            Stage(APGD(steps=15, loss="margin", targets=2, random_start=False)),
            *([Stage(Noiseless())] if ensemble else []),
            *further,
            Stage(APGD(steps=20, loss="margin"), closest_only=True),
            Stage(Funnel(steps=40), closest_only=True),
            Stage(SPSA(steps=25), closest_only=True),
        ]
    return [
        Stage(FGSM()),
        Stage(APGD(steps=30)),
        Stage(Funnel(steps=40)),
        *([Stage(APGD(steps=30, loss="expected"))] if several else []),
        Stage(APGD(steps=10, loss="margin")),
        *further,
        Stage(Funnel(loss="margin", targets=3), closest_only=True, passes=5),
        Stage(APGD(loss="dlr"), closest_only=True),
        Stage(square, closest_only=True, passes=2),
    ]


def thorough(victim: Victim, values: int) -> list[Stage]:
    """The standard suite, then long attacks on every input."""
    check = Square() if victim.exact else SPSA()
    return [
        *standard(victim, values),
        Stage(APGD()),
        Stage(Funnel(loss="margin")),
        Stage(APGD(loss="dlr")),
        Stage(check),
    ]


SUITES: dict[str, Callable[[Victim, int], list[Stage]]] = {"standard": standard, "thorough": thorough}
_PAPER = PGD(steps=40, step_size=2 / 255, random_start=False)
ATTACKS: dict[str, Attack] = {
    "paper": _PAPER,
    "partial": _PAPER,
    "fgsm": FGSM(),
    "pgd": PGD(),
    "apgd-ce": APGD(),
    "apgd-dlr": APGD(loss="dlr"),
    "funnel": Funnel(),
    "square": Square(),
    "spsa": SPSA(),
    "lattice-climber": LatticeClimber(),
}
