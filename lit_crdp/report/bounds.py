"""The two bounds on robust accuracy, from certificates and from nearest fooling points."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lit_crdp.conventions import ABSTAIN, VOTE_SETTINGS, radius_factor
from lit_crdp.report.content import Block, Highlight, Percent, Pictures, Plot, Section, Series, Table, Text
from lit_crdp.report.measures import TARGETS, Certified
from lit_crdp.report.results import Results
from lit_crdp.runs import EXAMPLES, Evaluation

_GRID_POINTS, _LISTED = 300, 12
_IN_VIEW = 0.98  # of the distances, since a few far ones would squeeze the rest


def curves_of(run: Results) -> list[Evaluation]:
    """The most informative curve of each split, norm and vote."""
    first: dict[tuple, Evaluation] = {}
    for curve in [] if run.collapsed else run.evaluations("curve"):
        first.setdefault(tuple(curve.summary[key] for key in ("split", "norm", *VOTE_SETTINGS)), curve)
    return list(first.values())


def bounds_section(run: Results) -> Section:
    return Section("Nearest fooling points", [one for curve in curves_of(run) for one in _blocks(run, curve)])


def bounds_verdict(run: Results) -> Iterator[Text]:
    for curve in curves_of(run)[:1]:
        summary = curve.summary
        if median := summary["median_distance"]:
            yield Text(
                f"On half of {summary['images']:,} {run.data(curve)}, {TARGETS[summary['target']]} is wrong "
                f"after a change of {summary['norm']} size {median:.3g} or less. "
                "A stronger attack may need less."
            )


def bounds_highlights(run: Results) -> Iterator[Highlight]:
    for summary in (curve.summary for curve in curves_of(run)[:1]):
        if (median := summary["median_distance"]) is not None:
            heading = f"On the {summary['images']:,} {summary['split']} images of the attacked curve"
            yield Highlight(
                f"Median {summary['norm']} distance", f"{median:.3g}", "to a wrong answer", heading
            )


def _blocks(run: Results, curve: Evaluation) -> Iterator[Block]:
    rows, certified = curve.rows.set_index("index"), _certification_of(run, curve)
    if certified:
        factor = radius_factor(certified.claim.norm, curve.summary["norm"], certified.summary["dimension"])
        rows["certified"] = factor * certified.reach
        yield _plot(run, curve, rows[rows.index.isin(certified.reach.index)], certified, factor)
    else:
        yield _plot(run, curve, rows)
    yield from _least_robust(run, curve, rows)


def _certification_of(run: Results, curve: Evaluation) -> Certified | None:
    """Of the same vote on clean images, by preference one with a whole curve, and then of most images."""
    summary, images = curve.summary, curve.rows["index"]
    alike = [
        one
        for one in run.certified
        if one.claim.inputs == "clean"
        and all(one.summary[key] == summary[key] for key in ("split", *VOTE_SETTINGS))
        and images.isin(one.reach.index).any()
    ]
    return min(alike, key=lambda one: one.stopped_early, default=None)


def _plot(
    run: Results, curve: Evaluation, rows: pd.DataFrame, certified: Certified | None = None, factor: float = 1
) -> Plot:
    norm, distances = curve.summary["norm"], rows.distance.to_numpy()
    found = distances[np.isfinite(distances)]
    radii = np.linspace(0, 1.05 * np.quantile(found, _IN_VIEW) if found.any() else 1, _GRID_POINTS)
    upper = (distances > radii[:, None]).mean(1)
    series = [Series("Upper bound: no fooling point found", radii, upper, "steps", 1)]
    note = "A stronger attack can only lower the attacked curve."
    title = f"Accuracy under {norm} attack"
    if certified:
        lower = (rows.certified.to_numpy() >= radii[:, None]).mean(1)
        gap = Series("Neither certified nor fooled", radii, upper, "between", None, (lower, upper))
        series = [*series, Series("Lower bound: certified", radii, lower, "curve", 0), gap]
        title = f"Bounds on {norm} robust accuracy"
        note = f"The true robust accuracy lies between the curves. Certificates: {certified.detail}."
        if certified.stopped_early:
            asked = ", ".join(f"{factor * radius:.3g}" for radius in certified.radii)
            note += f" Sampling stopped once it had decided {asked}; --stop_early false raises the rest."
    title += f" on {len(rows):,} {run.data(curve)}"
    view = [(0.0, 0.0), (0.0, 1.0)]
    return Plot(title, f"{norm} radius", "Accuracy", series, True, in_view=view, size="full", note=note)


def _least_robust(run: Results, curve: Evaluation, rows: pd.DataFrame) -> Iterator[Block]:
    norm, classes = curve.summary["norm"], run.training["class_names"]

    def name(answer: float) -> str | None:
        return None if pd.isna(answer) else "no answer" if answer == ABSTAIN else classes[int(answer)]

    with np.load(curve.path / EXAMPLES) as stored:
        index, label, answer, distance, clean, points = (
            stored[key] for key in ("index", "label", "answer", "distance", "clean", "adversarial")
        )
    if len(index):
        change = points - clean
        largest = np.abs(change).max(tuple(range(1, change.ndim)), keepdims=True)
        pictures = {"Clean": clean, "Fooling point": points, "Change, enlarged": 0.5 + change / (2 * largest)}
        captions = [
            f"Image {image}\n{name(was)}\n→ {name(becomes)}\nat {size:.3g}"
            for image, was, becomes, size in zip(index, label, answer, distance, strict=True)
        ]
        yield Pictures(f"The least robust images in {norm}", captions, pictures, size="full")
    weakest = rows[(rows.clean > 0) & np.isfinite(rows.distance)].nsmallest(_LISTED, "distance")
    listed = [
        {
            "Image": image,
            "File": row.get("path"),
            "Label": name(row.label),
            "Turns into": name(row.answer),
            f"{norm} distance": row.distance,
            "Certified radius": None if pd.isna(row.get("certified")) else row.certified,
        }
        for image, row in weakest.iterrows()
    ]
    if listed:
        wrong = Percent(float((rows.clean == 0).mean())).figure
        note = f"Of the images that are right without an attack; {wrong} are not. All are in distances.csv."
        yield Table(f"Images nearest to a wrong answer in {norm}", listed, note)
