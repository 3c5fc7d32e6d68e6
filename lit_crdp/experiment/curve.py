"""The whole attacked curve of a run, from the nearest fooling point of each image."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from lit_crdp.attacks import Criterion, nearest_points
from lit_crdp.attacks.base import DRAWS
from lit_crdp.callbacks.grouped import Group, with_intervals
from lit_crdp.certification import Certification
from lit_crdp.data import Images
from lit_crdp.errors import UserError, check_count, check_number
from lit_crdp.execution import derive_seed
from lit_crdp.experiment import least_robust
from lit_crdp.experiment.attack import GroupedAttack, Threats, attack_group_size, revision
from lit_crdp.experiment.run import Run
from lit_crdp.runs import Evaluation
from lit_crdp.threat import get_norm


@dataclass
class CurvePlan:
    """The search for a run's nearest fooling points. The summary reads the curve at `radii`."""

    norm: str
    radii: Sequence[float] = ()
    draws: int = DRAWS
    goal: Criterion = field(default_factory=lambda: Criterion("vote"))

    def __post_init__(self) -> None:
        check_count("draws", self.draws)
        for radius in self.radii:
            check_number("radius", radius, at_least=0)
        self.norm = get_norm(self.norm).name
        if self.goal.target != "vote":
            raise UserError("A single draw has no nearest fooling point, so a curve is that of the vote.")


def plan_curve(
    run: Run,
    norm: str | None = None,
    radii: Sequence[float] | None = None,
    certification: Certification | None = None,
    **options: Any,
) -> CurvePlan:
    """With the defaults of `plan_attacks`. `options` are fields of CurvePlan and of Criterion."""
    threats = Threats.of(run, certification, options)
    norm = get_norm(norm or threats.norm).name
    goal = Criterion(threats.goal.pop("target", "vote"), **threats.goal)
    return CurvePlan(norm, radii or threats.radii.get(norm, ()), goal=goal, **threats.other_options)


def curve_run(
    run: Run, plan: CurvePlan, split: str = "test", images: int | None = None, seed: int | None = None
) -> Evaluation:
    """Find a split's nearest fooling points, resume doing so, or find the finished result."""
    chosen = run.images(split, images)
    method = {name: value for name, value in asdict(plan).items() if name != "radii"}
    evaluation = run.evaluation("curve", run.place(split, chosen, seed) | method | revision("standard"))
    if evaluation.finished and run.is_main:
        evaluation.revise(evaluation.rows, curve_figures(evaluation.rows, plan.radii))
    run.evaluate(SplitCurve(evaluation, chosen, attack_group_size(run), plan))
    return evaluation


def curve_figures(rows: pd.DataFrame, radii: Sequence[float]) -> dict[str, Any]:
    """The part of a summary that follows from the rows. A median that was not found is null."""
    robust = {str(float(radius)): float((rows.distance > radius).mean()) for radius in sorted(radii)}
    shares = {"clean_accuracy": float(rows.clean.mean()), "robust_accuracy": robust}
    median = float(rows.distance.quantile(0.5, interpolation="lower"))
    fooled = (rows.clean > 0) & np.isfinite(rows.distance)
    return {
        **with_intervals(shares, len(rows)),
        "median_distance": median if math.isfinite(median) else None,
        "never_fooled": int(np.isinf(rows.distance).sum()),
        "fooled_by": rows.fooled_by[fooled].value_counts().to_dict(),
    }


class SplitCurve(GroupedAttack):
    """Finds the nearest fooling points of a split, and keeps those of its least robust images."""

    def __init__(self, evaluation: Evaluation, images: Images, group_size: int, plan: CurvePlan) -> None:
        super().__init__(evaluation, images, group_size)
        self._plan, self.title = plan, f"Finding the nearest fooling points in {plan.norm}"

    def score(self, group: Group) -> dict[str, Tensor | list]:
        plan = self._plan
        found = nearest_points(
            self._classifier,
            group.images,
            group.labels,
            plan.norm,
            seed=derive_seed(self.evaluation.settings["seed"], group.number),
            draws=plan.draws,
            progress=group.progress,
            **asdict(plan.goal),
        )
        self.note(group, target=found.target, doubts=found.doubts)
        self.keep_nearest(group, found, (found.distance > 0) & found.distance.isfinite())
        columns = ["distance", *["sure_distance"] * (found.target == "vote"), "answer", "fooled_by"]
        return {"clean": (found.distance > 0).double()} | {name: getattr(found, name) for name in columns}

    def summarise(self, rows: pd.DataFrame) -> dict[str, Any]:
        self.merge_nearest()
        least_robust.show(self.evaluation, rows.set_index("index"))
        figures = curve_figures(rows, self._plan.radii)
        return figures | {"norm": self._plan.norm, "attack": "curve"} | self.described(self._plan.goal)
