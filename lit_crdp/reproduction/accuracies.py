"""Tables 2 to 4, Figure 5 and the transfer result, each beside the paper's."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np

from lit_crdp.attacks.suites import PARTIAL_SHARE
from lit_crdp.report.content import Percent, Plot, Series, Style, Table
from lit_crdp.reproduction import published
from lit_crdp.reproduction.folder import Answer, ReproductionFolder
from lit_crdp.reproduction.questions import RADII, STATED_RADIUS, UNITS, Cell, Transfer

NOT_MEASURED = "not measured"
_ATTACKS = {"paper": "Paper's attack", "apgd-ce": "APGD-CE alone", "standard": "Standard suite"}
_SHARES_ATTACKED = {"clean": 0.0, "partial": PARTIAL_SHARE, "full": 1.0}
_MODELS = {
    "undefended": "undefended",
    "adversarial": "PGD-trained",
    "ensemble": "ensemble, soft vote",
    "hard vote": "ensemble, hard vote",
}
_JUDGES = {
    "majority": "Most members",
    "soft_vote": "Soft vote",
    "hard_vote": "Hard vote",
    "member_0": "The attacked member",
}
_NOTE = (
    f"Partial: the expected accuracy when {PARTIAL_SHARE:.0%} of the images are attacked, which is no robust "
    "accuracy. Radii are linf. Clean rows are of the model that is attacked at that radius."
)


def accuracy(answer: Answer, condition: str) -> Percent:
    """One attack on every image also gives the expected accuracy under an attack on a share of them."""
    assert answer.evaluation is not None
    summary, share = answer.evaluation.summary, _SHARES_ATTACKED[condition]
    value = (1 - share) * summary["clean_accuracy"] + share * summary["robust_accuracy"]
    return Percent.of(value, summary["images"])


def accuracy_tables(folder: ReproductionFolder) -> Iterator[Table]:
    """One for each model with an answer."""
    for (data, model), title in published.TITLES.items():
        places = product(_SHARES_ATTACKED, UNITS, RADII[data, model])
        rows = [_row(folder, data, model, *place) for place in places]
        if any(row["No attack"] not in (None, NOT_MEASURED) for row in rows):
            yield Table(f"{title}: {folder.settings[data]}, {_MODELS[model]}", rows, _NOTE)


def _row(
    folder: ReproductionFolder, data: str, model: str, condition: str, units: str, radius: float
) -> dict[str, Any]:
    found = {
        name: folder.answer(Cell(data, model, radius, units, attack)) for attack, name in _ATTACKS.items()
    }
    answers = {name: answer for name, answer in found.items() if answer}
    printed = published.ACCURACIES[data, model].get(condition)
    row: dict[str, Any] = {"Inputs": condition, "Units": units, "Radius": radius}
    row["Paper"] = printed and Percent(printed[RADII[data, model].index(radius)] / 100)
    row |= dict.fromkeys(["No attack", *_ATTACKS.values()])  # fixes the order of the columns
    if condition == "clean":
        figure, images = _clean(next(iter(answers.values()), None))
        return row | {"No attack": figure, "Images": images}
    row |= dict.fromkeys([_ATTACKS["paper"], _ATTACKS["standard"]], NOT_MEASURED)
    row |= {name: answer.failure or accuracy(answer, condition) for name, answer in answers.items()}
    counts = [f"{one.evaluation.summary['images']:,}" for one in answers.values() if one.evaluation]
    return row | {"Images": " / ".join(dict.fromkeys(counts)) or None}


def _clean(answer: Answer | None) -> tuple[Percent | str, str | None]:
    if answer is None or answer.failure:
        return (answer and answer.failure) or NOT_MEASURED, None
    summary = answer.run.summary
    return Percent.of(summary["accuracy"], summary["images"]), f"{summary['images']:,}"


def figure_5(folder: ReproductionFolder) -> Iterator[Plot]:
    for units, data in product(UNITS, STATED_RADIUS):
        ours = list(_measured_series(folder, data, units))
        if ours:
            printed = published.ACCURACIES[data, "undefended"]
            theirs = [
                Series(
                    f"Published, {name}",
                    range(len(printed[name])),
                    np.array(printed[name]) / 100,
                    "dashed",
                    colour,
                )
                for colour, name in enumerate(("partial", "full"))
            ]
            yield Plot(
                f"Figure 5: {folder.settings[data]}, {units} units",
                f"linf radius, in {units} units",
                "Accuracy",
                [*theirs, *ours],
                percent=True,
                in_view=[(0, 0), (0, 1)],
                categories=[f"{radius:g}" for radius in RADII[data, "undefended"]],
                note="The undefended network. Bars are 95% intervals.",
            )


def _measured_series(folder: ReproductionFolder, data: str, units: str) -> Iterator[Series]:
    kinds: list[tuple[str, str, Style]] = [
        ("paper", "partial", "line"),
        ("paper", "full", "line"),
        ("standard", "full", "crosses"),
    ]
    for colour, (attack, condition, style) in enumerate(kinds):
        answers = [
            folder.answer(Cell(data, "undefended", radius, units, attack))
            for radius in RADII[data, "undefended"]
        ]
        shares = {at: accuracy(one, condition) for at, one in enumerate(answers) if one and one.evaluation}
        if shares:
            values, lows, highs = np.array([(one.value, one.low, one.high) for one in shares.values()]).T
            label = f"{_ATTACKS[attack]}, {condition}"
            yield Series(label, list(shares), values, style, colour, (lows, highs))


def transfer_tables(folder: ReproductionFolder) -> Iterator[Table]:
    rows: list[dict[str, Any]] = []
    for units in UNITS:
        answer = folder.answer(Transfer(units))
        if answer and answer.evaluation:
            summary = answer.evaluation.summary
            shares = {name: Percent.of(summary[key], summary["images"]) for key, name in _JUDGES.items()}
            rows.append({"Units": units, **shares, "Images": summary["images"]})
    if rows:
        printed = {"Units": "the paper's", _JUDGES["majority"]: Percent(published.MAJORITY_RIGHT / 100)}
        note = (
            f"Accuracy under the paper's attack at {STATED_RADIUS['mnist']} on the first of five members. "
            "That flatters an ensemble, which Table 4 attacks directly."
        )
        yield Table("Transfer: MNIST ensemble", [printed, *rows], note)
