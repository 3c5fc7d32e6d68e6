"""Which attacks run on each kind of model, and on which inputs."""

from collections.abc import Callable
from dataclasses import dataclass

from lit_crdp.attacks.adaptive import APGD, SPSA, Square
from lit_crdp.attacks.base import Attack
from lit_crdp.attacks.climber import LatticeClimber
from lit_crdp.attacks.pgd import FGSM, PGD
from lit_crdp.attacks.search import Search
from lit_crdp.attacks.victims import Victim

PARTIAL_SHARE = 0.3
_FEWEST_CLOSE_ROWS, _CHEAP_VALUES = 32, 2**14
_LEAST_GAIN = 0.005  # for each row, of an accuracy that is only estimated


@dataclass(frozen=True)
class Stage:
    """An attack on every input that still stands, or only on the closest misses.

    The closest misses are attacked in float32, in rounds that double in size until one gains nothing.
    """

    attack: Attack
    closest_only: bool = False

    def run(self, search: Search, precision: str) -> None:
        search.attack_name = self.attack.name
        rows = search.standing(search.everyone)
        if not self.closest_only:
            if len(rows):
                self.attack.apply(search, rows, precision)
            return
        rows = rows[search.error[rows].argsort(descending=True, stable=True)]
        size = max(_FEWEST_CLOSE_ROWS, _CHEAP_VALUES // search.points[0].numel())
        estimated = not search.victim.exact and search.victim.target == "draw"
        while len(closest := rows[:size]):
            before = search.right[closest]
            self.attack.apply(search, closest, "float32")
            if (before - search.right[closest]).mean() <= _LEAST_GAIN * estimated:
                return
            rows, size = rows[size:], 2 * size


def standard(victim: Victim, values: int) -> list[Stage]:
    """Short attacks on every input, then long ones where those came closest. Inputs have `values` values."""
    several = len(victim.draws) > 1
    members = [Stage(LatticeClimber())] if len(victim.draws.members) > 1 else []
    if not victim.exact:
        return [
            Stage(APGD(steps=30, random_start=False)),
            Stage(APGD(steps=20, loss="expected", random_start=False)),
            Stage(APGD(steps=15, loss="margin", targets=2, random_start=False)),
            *members,
            Stage(APGD(steps=20, loss="margin"), closest_only=True),
            Stage(SPSA(steps=25), closest_only=True),
        ]
    return [
        Stage(FGSM()),
        Stage(APGD(steps=50)),
        *([Stage(APGD(steps=30, loss="expected"))] if several else []),
        Stage(APGD(steps=10, loss="margin")),
        *members,
        Stage(APGD(loss="dlr"), closest_only=True),
        Stage(Square(steps=min(5000, 250 * values)), closest_only=True),
    ]


def thorough(victim: Victim, values: int) -> list[Stage]:
    """The standard suite, then long attacks on every input."""
    check = Square() if victim.exact else SPSA()
    return [*standard(victim, values), Stage(APGD(restarts=2)), Stage(APGD(loss="dlr")), Stage(check)]


SUITES: dict[str, Callable[[Victim, int], list[Stage]]] = {"standard": standard, "thorough": thorough}
_PAPER = PGD(steps=40, step_size=2 / 255, random_start=False)
ATTACKS: dict[str, Attack] = {
    "paper": _PAPER,
    "partial": _PAPER,
    "fgsm": FGSM(),
    "pgd": PGD(),
    "apgd-ce": APGD(),
    "apgd-dlr": APGD(loss="dlr"),
    "square": Square(),
    "spsa": SPSA(),
    "lattice-climber": LatticeClimber(),
}
