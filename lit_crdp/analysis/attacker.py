"""Fill a pool by attacking: each member, the randomized classifier, and whatever is then chosen."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from lit_crdp import attacks
from lit_crdp.analysis.pool import Pool
from lit_crdp.analysis.risks import Analysis
from lit_crdp.analysis.weights import solve_weights
from lit_crdp.classifiers import Mixture, derandomize
from lit_crdp.execution import batch_rows, derive_seed, seeded
from lit_crdp.threat import Box

ROUNDS = 5
_TOLERANCE = 1e-7
Search = Callable[[], Tensor]


@dataclass
class Attacker:
    """Runs each named attack once. `remember` may answer a search with points that it saved earlier."""

    pool: Pool
    norm: str
    radius: float
    box: Box
    seed: int
    remember: Callable[[str, Search], Tensor] = lambda name, search: search()

    def analysis(self, mass: Tensor | None, rounds: int) -> Analysis:
        """Attack the members and the model, and then the best threshold and weights until they hold."""
        self.attack_family()
        self.settle_threshold(self.pool.weights, mass, rounds)
        if self.pool.smoothed is not None:
            return self.pool.analysis(mass)
        transfer = self.pool.transfer(self.attack_for_transfer())
        weights, hold = self.settle_weights(mass, rounds)
        return replace(
            self.pool.analysis(mass), optimal_weights=weights, weights_hold=hold, transfer=transfer
        )

    def attack_family(self) -> None:
        for index, member in enumerate(self.pool.members):
            self.attack(f"member {index}", member)
        if self.pool.smoothed is None:
            self.attack_mixture(self.pool.weights)
        else:
            self.attack("a fresh draw", self.pool.model)

    def attack_mixture(self, weights: Tensor) -> None:
        if weights.count_nonzero() > 1:  # otherwise it is a member
            self.attack(f"mixture {_spelled(weights)}", Mixture(self.pool.members, weights))

    def attack_threshold(self, weights: Tensor, alpha: float) -> None:
        positive_class = self.pool.analysis().positive_class
        if self.pool.smoothed is not None:
            self.attack(
                f"threshold {alpha:g}", self.pool.model, vote_threshold=alpha, positive_class=positive_class
            )
        elif weights.count_nonzero() > 1:
            classifier = derandomize(Mixture(self.pool.members, weights), alpha, positive_class)
            self.attack(f"threshold {alpha:g} of {_spelled(weights)}", classifier)

    def attack_for_transfer(self) -> list[str]:
        """The names of a PGD attack on each member. The suite's points stop at the first mistake."""
        names = [f"member {index}, for transfer" for index in range(len(self.pool.members))]
        for name, member in zip(names, self.pool.members, strict=True):
            self._add(name, lambda member=member, name=name: self._pgd(name, member))  # type: ignore[misc]
        return names

    def settle_threshold(self, weights: Tensor, mass: Tensor | None, rounds: int) -> float:
        """The best threshold among those attacked, once no other looks better or the rounds are spent."""
        attacked: list[float] = []
        while len(attacked) < rounds:
            alpha = self.pool.analysis(mass, weights).best_threshold
            if alpha in attacked:
                return alpha
            self.attack_threshold(weights, alpha)
            attacked.append(alpha)
        return min(attacked, key=self.pool.analysis(mass, weights).threshold_risk)

    def settle_weights(self, mass: Tensor | None, rounds: int) -> tuple[Tensor, bool]:
        """The best weights among those attacked, and whether the linear program finds none better."""
        attacked = [*torch.eye(len(self.pool.members), dtype=torch.float64), self.pool.weights]
        last = len(attacked) + rounds
        while True:
            analysis = self.pool.analysis(mass)
            best, candidate = min(attacked, key=analysis.mixture_risk), solve_weights(analysis.errors, mass)
            holds = analysis.mixture_risk(best) <= analysis.mixture_risk(candidate) + _TOLERANCE
            if holds or len(attacked) == last:
                return best, holds
            self.attack_mixture(candidate)
            attacked.append(candidate)

    def attack(self, name: str, classifier: nn.Module, **vote: float | None) -> None:
        inputs, labels, seed = self.pool.inputs, self.pool.labels, derive_seed(self.seed, name)
        threat = {"norm": self.norm, "radius": self.radius, "box": self.box}
        self._add(
            name, lambda: attacks.attack(classifier, inputs, labels, seed=seed, **threat, **vote).points
        )

    def _add(self, name: str, search: Search) -> None:
        if name not in self.pool:
            self.pool.add(name, self.remember(name, search))

    def _pgd(self, name: str, member: nn.Module) -> Tensor:
        pgd, device = attacks.PGD(self.norm, self.radius, box=self.box), self.pool.device
        rows = batch_rows(member, self.pool.inputs[:1].to(device))
        batches = zip(self.pool.inputs.split(rows), self.pool.labels.split(rows), strict=True)
        with seeded(device, self.seed, name):
            return torch.cat([pgd(member, x.to(device), y.to(device)).cpu() for x, y in batches])


def _spelled(weights: Tensor) -> str:
    return " ".join(f"{weight:.6g}" for weight in weights)
