"""Let the attacks on a run improve each other: a point that fools at one radius fools at every larger one."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lit_crdp.attacks.suites import SUITES
from lit_crdp.conventions import VOTE_SETTINGS
from lit_crdp.experiment import least_robust
from lit_crdp.experiment.attack import attacked_figures
from lit_crdp.experiment.curve import curve_figures
from lit_crdp.report.results import Results
from lit_crdp.runs import Evaluation, RunFolder

SAME_CLASSIFIER = ("split", *VOTE_SETTINGS)
_METHOD = ("attack", "effort", "share")


@dataclass
class _Result:
    """An attack at one radius, or a curve. `rows` are indexed by image."""

    evaluation: Evaluation
    summary: dict[str, Any]
    rows: pd.DataFrame

    @property
    def is_curve(self) -> bool:
        return self.evaluation.kind == "curve"

    def agrees(self, other: "_Result", *keys: str) -> bool:
        return all(self.summary.get(key) == other.summary.get(key) for key in keys)

    def learns_from(self, other: "_Result") -> bool:
        """A suite or a curve takes any point. A single attack stays what it is named.

        So does an expected accuracy, since the lower of two estimates at one radius is mostly the luckier.
        """
        if other is self or not self.agrees(other, *SAME_CLASSIFIER, "target", "norm"):
            return False
        is_suite = self.is_curve or (self.summary["attack"] in SUITES and self.summary["share"] == 1)
        if is_suite and self.summary["target"] != "draw":
            return True
        return self.agrees(other, *_METHOD) and other.summary["radius"] < self.summary["radius"]

    @property
    def points(self) -> pd.DataFrame:
        """For each image, the `distance` of a point, how `robust` the model is there, and its `answer`."""
        if self.is_curve:
            return self.rows.assign(robust=0.0)
        # Rounding can leave a point a hair outside its ball.
        points = self.rows.assign(distance=self.rows.distance.clip(upper=self.summary["radius"]))
        return points if "answer" in points else points.assign(answer=pd.NA)

    def take_clean(self, clean: pd.Series) -> None:
        rows = self.rows
        rows["clean"] = clean.reindex(rows.index).astype(rows.clean.dtype)
        wrong = rows.clean == 0
        rows.loc[wrong, ["distance" if self.is_curve else "robust", "fooled_by"]] = 0.0, "clean"

    def take_points(self, other: "_Result") -> None:
        # Where its own vote on a clean image fell the other way, it has found no point.
        rows, theirs = self.rows, other.points[other.rows.fooled_by != "clean"].reindex(self.rows.index)
        if self.is_curve:
            better = (theirs.robust == 0) & (theirs.distance < rows.distance)
        else:
            better = (theirs.robust < rows.robust) & (theirs.distance <= self.summary["radius"])
        # A vote's sampling error is allowed for once, in the join of the result that drew it.
        theirs = theirs.assign(
            fooled_by=other.evaluation.name, surely_fooled=self.summary["target"] == "network"
        )
        for name in rows.columns.intersection(["robust", "distance", "answer", "fooled_by", "surely_fooled"]):
            rows[name] = rows[name].mask(better, theirs[name]).astype(rows[name].dtype)

    def save(self, sources: list["_Result"]) -> None:
        if not self.rows.equals(_indexed(self.evaluation.rows)):
            if self.is_curve:  # first, since the revised rows mark the work as done
                least_robust.show(self.evaluation, self.rows, (source.evaluation for source in sources))
            rows = self.rows.reset_index()
            radii = [float(radius) for radius in self.summary["robust_accuracy"]] if self.is_curve else []
            figures = curve_figures(rows, radii) if self.is_curve else attacked_figures(rows)
            self.evaluation.revise(rows, figures)


def pool_attacks(folder: RunFolder) -> None:
    """Give all attacks on one classifier the same clean answers, and each other's points.

    It starts from each one's own rows, so the order of commands does not count.
    Call it with the folder's lock held.
    """
    found = [one for kind in ("attack", "bare", "curve") for one in folder.evaluations(kind)]
    results = [_Result(one, one.summary, _indexed(one.own_rows)) for one in found]
    results.sort(key=lambda result: -result.summary["samples"])
    for result in results:
        alike = [other.rows.clean for other in results if result.agrees(other, *SAME_CLASSIFIER, "target")]
        clean = pd.concat([*_own_votes(folder, result.summary), *alike])
        result.take_clean(clean[~clean.index.duplicated()])
    for result in results:
        sources = list(filter(result.learns_from, results))
        for other in sources:
            result.take_points(other)
        result.save(sources)


def _indexed(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.set_index("index")
    kinds = {"fooled_by": object, "answer": "Int64"}  # which may have empty cells
    return rows.astype({name: kind for name, kind in kinds.items() if name in rows})


def _own_votes(folder: RunFolder, attacked: Mapping[str, Any]) -> Iterator[pd.Series]:
    """Whether the vote was right in the run's evaluations on clean images, the report's own first."""
    for evaluation in Results(folder, check=False).evaluations("certify", "accuracy") * (
        attacked["target"] == "vote"
    ):
        settings = {**evaluation.settings, **evaluation.summary}
        is_same = all(settings.get(key) == attacked[key] for key in SAME_CLASSIFIER)
        if is_same and settings.get("inputs", "clean") == "clean":
            rows = evaluation.rows.set_index("index")
            yield (rows["vote" if evaluation.kind == "certify" else "prediction"] == rows.label).astype(float)
