"""One attack's part in a suite: which inputs it gets."""

from dataclasses import dataclass

from torch import Tensor

from lit_crdp.attacks.base import Attack
from lit_crdp.attacks.search import Search

_FIRST_ROUND_SHARE, _FEWEST_ROWS = 1 / 32, 16
_CHEAP_VALUES = 2**13  # a round of small inputs costs no more than a round of a few images
_LEAST_ESTIMATED_GAIN = 0.01  # for each row


@dataclass(frozen=True)
class Stage:
    """An attack on every input that still stands, or only on the closest misses.

    The closest misses are attacked in float32, in rounds that double in size until one gains nothing. An
    attack that gained has found a weakness that the earlier ones missed, so it starts over, for
    at most `passes` in all.
    """

    attack: Attack
    closest_only: bool = False
    passes: int = 1

    def run(self, search: Search, precision: str) -> None:
        search.attack_name = self.attack.name
        if not self.closest_only:
            self._gains(search, search.standing(search.everyone), precision)
            return
        for _ in range(self.passes):
            if not self._gains_on_closest(search):
                return

    def _gains_on_closest(self, search: Search) -> bool:
        rows = search.standing(search.everyone)
        if len(rows) == 0:
            return False
        promise = search.victim.promise(search.points[rows], search.labels[rows])
        rows, gained = rows[promise.argsort(descending=True, stable=True)], False
        cheap = _CHEAP_VALUES // search.points[0].numel()
        size = max(round(_FIRST_ROUND_SHARE * len(rows)), _FEWEST_ROWS, cheap)
        while self._gains(search, rows[:size], "float32"):
            rows, size, gained = rows[size:], 2 * size, True
        return gained

    def _gains(self, search: Search, rows: Tensor, precision: str) -> bool:
        before, estimated = search.gained, search.victim.target == "draw" and not search.victim.exact
        if len(rows):
            self.attack.apply(search, rows, precision)
        return search.gained - before > (_LEAST_ESTIMATED_GAIN * len(rows) if estimated else 0)
