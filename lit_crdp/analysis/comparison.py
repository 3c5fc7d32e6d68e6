"""Choose classifiers on one set of images, and compare them on another."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lit_crdp.analysis.attacker import Attacker, transfer_attack
from lit_crdp.analysis.choice import Choice
from lit_crdp.analysis.pool import CLEAN, Pool
from lit_crdp.analysis.risks import Analysis
from lit_crdp.classifiers import Committee


@dataclass(frozen=True)
class Chosen:
    """The chosen classifiers by name, with their risks on the images that chose them."""

    choices: dict[str, Choice]
    risks: dict[str, float]
    weights_hold: bool | None


def select(attacker: Attacker, rounds: int) -> Chosen:
    """The best member, weights and thresholds. Noise has only a threshold to choose."""
    pool, choices, hold = attacker.pool, {}, None
    attacker.attack_family()
    sources = {"best_threshold": pool.weights}
    if pool.smoothed is None:
        sources["optimal_threshold"], hold = attacker.settle_weights(None, rounds)
        members = torch.eye(len(pool.members), dtype=torch.float64)
        choices["best_member"] = attacker.choice(members[pool.analysis().member_risks.argmin()])
        choices["optimal_mixture"] = attacker.choice(sources["optimal_threshold"])
    for name, weights in sources.items():
        choices[name] = attacker.choice(weights, attacker.settle_threshold(weights, None, rounds))
    risks = {name: float(errors_of(choice, pool).mean()) for name, choice in choices.items()}
    return Chosen(choices, risks, hold)


def analysis_of(choice: Choice, pool: Pool) -> Analysis:
    """Of the randomized classifier that the choice is, or is a threshold of."""
    return pool.analysis(
        None, None if choice.weights is None else torch.tensor(choice.weights, dtype=torch.float64)
    )


def errors_of(choice: Choice, pool: Pool) -> Tensor:
    """For each example, the chance that the chosen classifier errs at its worst point of the pool."""
    analysis = analysis_of(choice, pool)
    return (
        analysis.joint if choice.threshold is None else analysis.threshold_errors(choice.threshold).double()
    )


def committees(pool: Pool) -> dict[str, Committee]:
    """Each vote of the members that differs from the others, the model's own included."""
    votes = {vote: Committee(pool.members, vote=vote) for vote in ("hard", "soft")}
    if len(pool.weights.unique()) > 1:
        votes |= {vote: Committee(pool.members, pool.weights, vote) for vote in ("weighted", "weighted_soft")}
    return votes | ({pool.model.vote: pool.model} if isinstance(pool.model, Committee) else {})


def vote_accuracies(pool: Pool) -> dict[str, dict[str, float]]:
    """Each vote on clean images, under the attack on the first member, and under every attack of the pool."""
    points = {"clean_accuracy": CLEAN, "transferred_accuracy": transfer_attack(0), "robust_accuracy": None}
    return {
        vote: {figure: float(pool.right(committee, name).mean()) for figure, name in points.items()}
        for vote, committee in {**committees(pool), "sample": None}.items()
    }
