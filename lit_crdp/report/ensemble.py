"""What `analyze` found about an ensemble or another randomized classifier."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from lit_crdp.report.content import Bars, Block, Heatmap, Percent, Plot, Section, Series, Table, Text
from lit_crdp.report.results import Results

MOST_MEMBER_ROWS = 12
SUITES = ("standard", "thorough")
_CHOICES = {
    "optimal_mixture": "Optimal mixture",
    "best_threshold": "Best threshold",
    "optimal_threshold": "Best threshold of the optimal mixture",
}
_VOTE_FIGURES = {
    "Clean": "clean_accuracy",
    "Attack transferred from a member": "transferred_accuracy",
    "Attacked directly": "robust_accuracy",
}


def _threat(summary: dict[str, Any]) -> str:
    return f"{summary['norm']} radius {summary['radius']:.4g}"


def _margin(summary: dict[str, Any]) -> Percent:
    verdict = summary["verdict"]
    return Percent(verdict["margin"], verdict["low"], verdict["high"], difference=True)


def ensemble_verdict(run: Results) -> Iterator[Text]:
    for evaluation in run.evaluations("analysis")[:1]:
        summary = evaluation.summary
        margin, best = _margin(summary), min(summary["member_risks"])
        yield Text(
            f"{summary['verdict']['text']} At {_threat(summary)}, on {summary['images']:,} test "
            f"images, a random draw errs on {summary['risk']:.1%} and the best member on {best:.1%}: "
            f"a gain of {margin.figure} points (95%: {margin.interval}; attack: {summary['attack']})."
        )
        if summary["attack"] not in SUITES:
            yield Text("A single attack can invent a gap: analyze with the standard suite.", warning=True)


def ensemble_sections(run: Results) -> Iterator[Section]:
    for evaluation in run.evaluations("analysis"):
        summary, binary = evaluation.summary, len(run.training["class_names"]) == 2
        blocks = [
            *_votes(summary),
            *_transfer(summary),
            *_thresholds(summary, binary),
            _gaps(evaluation.rows["gap"]),
        ]
        yield Section(f"Randomization at {_threat(summary)}", [*blocks, *_tables(summary)])


def _vote_shares(summary: dict[str, Any]) -> dict[str, list[Percent]]:
    return {
        name: [Percent.of(vote[key], summary["images"]) for vote in summary["votes"].values()]
        for name, key in _VOTE_FIGURES.items()
    }


def _votes(summary: dict[str, Any]) -> Iterator[Block]:
    if summary.get("votes"):
        note = (
            "A transferred attack flatters an ensemble: its robust accuracy is the directly attacked figure."
        )
        yield Bars("Votes compared", "Accuracy", list(summary["votes"]), _vote_shares(summary), note=note)


def _transfer(summary: dict[str, Any]) -> Iterator[Block]:
    if summary.get("transfer_matrix"):
        note = (
            "Each member's accuracy under an attack on one member. Off the diagonal it overstates robustness."
        )
        matrix = np.array(summary["transfer_matrix"])
        yield Heatmap("Transfer between members", "Member that answers", "Member attacked", matrix, note=note)


def _thresholds(summary: dict[str, Any], binary: bool) -> Iterator[Block]:
    if not summary.get("threshold_risks"):
        return
    alphas, risks = ([point[key] for point in summary["threshold_risks"]] for key in ("alpha", "risk"))
    series = [
        Series("Threshold classifier", [*alphas, 1.0], [*risks, risks[-1]], "steps"),
        Series("Random draw", [0.0, 1.0], [summary["risk"]] * 2, "dashed", 1),
        Series("Best member", [0.0, 1.0], [min(summary["member_risks"])] * 2, "dashed", None),
    ]
    if best := summary.get("best_threshold"):
        series.append(Series("Chosen on validation images", [best["alpha"]], [best["risk"]], "points", 2))
    note = (
        "The risk of a random draw is the area under the steps, so some threshold does no worse."
        if binary
        else "With many classes, a higher alpha only turns answers into abstentions, which count as errors."
    )
    yield Plot(
        "Risk against alpha",
        "Threshold alpha",
        "Adversarial risk",
        series,
        percent=True,
        in_view=[(0, 0)],
        note=note,
    )


def _gaps(gaps: pd.Series) -> Plot:
    levels = np.linspace(0, 1, 201)
    # A gap is a difference of sums of weights, so zero comes with rounding errors.
    above = (gaps.to_numpy()[:, None] > levels + 1e-6).mean(0)
    note = (
        "The gap is the weight of the members that can each be fooled, less the weight that one perturbation "
        f"fools at once. The area under the steps is its mean, {gaps.mean():z.1%}."
    )
    series = [Series("", levels, above, "steps")]
    return Plot(
        "Matching penny gap",
        "Gap",
        "Images with a larger gap",
        series,
        percent=True,
        in_view=[(0, 0), (0, 0.1)],
        note=note,
    )


def _tables(summary: dict[str, Any]) -> Iterator[Table]:
    def row(name: str, risk: float, **more: Any) -> dict[str, Any]:
        return {"Classifier": name, "Adversarial risk": Percent.of(risk, summary["images"]), **more}

    risks, weights, optimal = summary["member_risks"], summary["weights"], summary["optimal"]
    members = sorted(np.argsort(risks)[:MOST_MEMBER_ROWS])
    member = "Member" if summary["members_are"] == "networks" else "Frozen draw"
    rows = [row("Random draw", summary["risk"])]
    rows += [row(_CHOICES[name], risk) for name, risk in summary["chosen_risks"].items() if name in _CHOICES]
    for at in members:
        its_weights = {"Weight": weights[at], "Optimal weight": optimal and optimal["weights"][at]}
        rows.append(row(f"{member} {at}", risks[at], **its_weights))
    note = (
        "The attacker knows the weights, but not the draw. "
        "Optimal weights and thresholds were chosen on validation images."
    ) + f" The best {len(members)} of {len(risks)} are listed." * (len(members) < len(risks))
    yield Table("Risks", rows, note)
    if summary.get("votes"):
        shares = _vote_shares(summary)
        votes = [
            {"Vote": vote} | {name: column[place] for name, column in shares.items()}
            for place, vote in enumerate(summary["votes"])
        ]
        yield Table("Accuracy of each vote", votes)
