"""Attack a run's classifier on one of its splits."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from lit_crdp.attacks import AttackResult, Criterion, NearestPoints, attack
from lit_crdp.attacks.base import DRAWS
from lit_crdp.attacks.evaluation import share_in_force, suite_name
from lit_crdp.attacks.settings import Suite, attacks_of
from lit_crdp.attacks.suites import ATTACKS
from lit_crdp.callbacks import FullCertification, GroupedEvaluation
from lit_crdp.callbacks.grouped import Group, with_intervals
from lit_crdp.certification import Certification, check_certifiable
from lit_crdp.classifiers import is_randomized
from lit_crdp.data import Images
from lit_crdp.errors import NotCertifiable, UserError, check_choice, check_count, check_number
from lit_crdp.execution import GRADIENT_PRECISIONS, derive_seed, device_of, measuring
from lit_crdp.experiment import least_robust
from lit_crdp.experiment.code import code_digests
from lit_crdp.experiment.run import Run
from lit_crdp.outside import is_import_path
from lit_crdp.runs import Evaluation, read_json, write_examples, write_json
from lit_crdp.threat import get_norm

_EXAMPLES = 8
_REVISION = 4  # raise it when the attacks get stronger, so that results of the weaker ones are not reused
_DEFAULT_CERTIFIED_RADIUS = 0.5


@dataclass
class AttackPlan:
    """One attack on a run. `effort` changes the settings of a single attack, such as its steps."""

    norm: str
    radius: float
    attack: str = "standard"
    share: float | None = None
    draws: int = DRAWS
    precision: str = "auto"
    effort: dict[str, float] = field(default_factory=dict)
    goal: Criterion = field(default_factory=Criterion)

    def __post_init__(self) -> None:
        check_number("radius", self.radius, at_least=0)
        check_count("draws", self.draws)
        self.norm, self.radius, self.attack = (
            get_norm(self.norm).name,
            float(self.radius),
            suite_name(self.attack),
        )
        self.precision = check_choice("precision", self.precision, GRADIENT_PRECISIONS)
        self.share = share_in_force(self.attack, self.share)
        attacks_of(self.suite())

    def suite(self) -> Suite:
        if not self.effort:
            return self.attack
        known = [one.name for one in fields(ATTACKS[self.attack])] if self.attack in ATTACKS else []
        for name in self.effort.keys() - known:
            raise UserError(f"The {self.attack} attack has no setting {name}. Try --attack pgd.")
        return replace(ATTACKS[self.attack], **self.effort)  # type: ignore[arg-type]

    def on(self, classifier: nn.Module, group: Group, seed: int, work: float = 1.0) -> AttackResult:
        """Attack one group of images, which counts as `work` of that group's progress."""
        return attack(
            classifier,
            group.images,
            group.labels,
            self.norm,
            self.radius,
            seed=derive_seed(seed, group.number),
            suite=self.suite(),
            share=self.share,
            draws=self.draws,
            precision=self.precision,
            progress=lambda images: group.progress(work * images),
            **asdict(self.goal),
        )


def revision(attack: str) -> dict[str, Any]:
    """A setting that keeps results of other code from being reused. A user's attack is known by its code."""
    return {"code": code_digests([attack])} if is_import_path(attack) else {"revision": _REVISION}


@dataclass(frozen=True)
class Threats:
    """Where a run is attacked by default, and the caller's options, sorted."""

    norm: str
    radii: dict[str, list[float]]  # by norm
    goal: dict[str, Any]  # fields of Criterion
    other_options: dict[str, Any]

    @classmethod
    def of(cls, run: Run, certification: Certification | None, options: Mapping[str, Any]) -> "Threats":
        certification = certification or run.setup.certification.full
        given = {name: value for name, value in options.items() if value is not None}
        goal = {one.name: given.pop(one.name) for one in fields(Criterion) if one.name in given}
        if not is_randomized(run.classifier) and goal.keys() - {"samples"}:
            raise UserError("This run's classifier is not randomized, so it has no draws to vote on.")
        training = run.setup.defense.attack
        radii, certified_norm = {training.norm: [training.radius]}, _certified_norm(run, certification)
        if certified_norm is not None:
            radii_certified = [radius for radius in certification.radii or [] if radius > 0]
            radii[certified_norm] = radii_certified or [_DEFAULT_CERTIFIED_RADIUS]
            if goal.get("target", "vote") == "vote":
                goal = {"target": "vote"} | certification.vote.settings | goal
        return cls(certified_norm or training.norm, radii, goal, given)


def plan_attacks(
    run: Run,
    norm: str | None = None,
    radii: list[float] | None = None,
    certification: Certification | None = None,
    **options: Any,
) -> list[AttackPlan]:
    """A plan for each radius. `options` are fields of AttackPlan and of Criterion, and None leaves a default.

    A certifiable run is attacked where it is certified: through its vote, in the norm and at the radii of
    `certification`, which is the run's own by default. Any other run is attacked as in its training.
    """
    threats = Threats.of(run, certification, options)
    norm = get_norm(norm or threats.norm).name
    if radii is None and norm not in threats.radii:
        raise UserError(f"The run's config has no radius in {norm}: give one.")
    return [
        AttackPlan(norm, radius, goal=Criterion(**threats.goal), **threats.other_options)
        for radius in dict.fromkeys(radii or threats.radii[norm])
    ]


def attack_run(
    run: Run, plan: AttackPlan, split: str = "test", images: int | None = None, seed: int | None = None
) -> Evaluation:
    """Attack a split, resume doing so, or find the finished result."""
    chosen = run.images(split, images)
    settings = run.place(split, chosen, seed) | asdict(plan) | revision(plan.attack)
    evaluation = run.evaluation("attack", settings)
    run.evaluate(SplitAttack(evaluation, chosen, attack_group_size(run), plan))
    return evaluation


def attack_group_size(run: Run, classifier: nn.Module | None = None) -> int:
    """Large groups let a suite spend its long attacks on the closest misses; small ones save work often."""
    is_slow = is_randomized(run.classifier if classifier is None else classifier)
    return 1000 if run.device.type != "cpu" else 128 if is_slow else 500


def attacked_figures(rows: pd.DataFrame) -> dict[str, Any]:
    """The part of a summary that follows from the rows."""
    shares = {"clean_accuracy": float(rows.clean.mean()), "robust_accuracy": float(rows.robust.mean())}
    fooled_by = rows.fooled_by[rows.robust < rows.clean].value_counts().to_dict()
    return with_intervals(shares, len(rows)) | {"fooled_by": fooled_by}


class GroupedAttack(GroupedEvaluation):
    """An attack at one radius, or a curve. Its notes on each group outlive an interruption."""

    def begin(self, classifier: nn.Module, example: Tensor) -> None:
        self._classifier = classifier

    def note(self, group: Group, **notes: Any) -> None:
        """Call it before the group's rows are saved, which mark it as done."""
        write_json(self.evaluation.groups_path / f"notes-{group.number}.json", notes)

    def noted(self, name: str) -> list[Any]:
        return [read_json(self.evaluation.groups_path / f"notes-{group}.json")[name] for group in self.groups]

    def keep_nearest(self, group: Group, found: AttackResult | NearestPoints, fooled: Tensor) -> None:
        """As `note`, for the points of the group's least robust images."""
        least_robust.keep(
            self._nearest_path(group.number),
            fooled,
            index=self._subset(group.number).indices,
            label=group.labels,
            answer=found.answer,
            distance=found.distance,
            clean=group.images,
            adversarial=found.points,
        )

    def merge_nearest(self) -> None:
        least_robust.merge(map(self._nearest_path, self.groups), self.evaluation.path / least_robust.FILE)

    def _nearest_path(self, group: int) -> Path:
        return self.evaluation.groups_path / f"{group}-{least_robust.FILE}"

    def described(self, goal: Criterion) -> dict[str, Any]:
        return {
            **asdict(goal),
            "target": self.noted("target")[0],  # as it was judged: a network may be random without saying so
            "precision": "float32",  # of the verdicts; that of the gradients is among the settings
            "doubts": list(dict.fromkeys(chain.from_iterable(self.noted("doubts")))),
        }


class SplitAttack(GroupedAttack):
    """Attacks a split, and keeps a few examples."""

    def __init__(self, evaluation: Evaluation, images: Images, group_size: int, plan: AttackPlan) -> None:
        super().__init__(evaluation, images, group_size)
        self._plan, self.title = plan, f"Attacking at {plan.norm} {plan.radius:.4g}"

    def score(self, group: Group) -> dict[str, Tensor | list]:
        result = self._plan.on(self._classifier, group, self.evaluation.settings["seed"])
        further = result.further_gain and result.further_gain * len(group.labels) / len(self.images)
        self.note(group, target=result.target, doubts=result.doubts, further_gain=further)
        self.keep_nearest(group, result, (result.robust == 0) & (result.clean > 0))
        if group.number == 0:
            self._save_examples(group, result)
        columns = ("clean", "robust", "fooled_by", "distance", "surely_fooled", "answer")
        return {name: getattr(result, name) for name in columns}

    def summarise(self, rows: pd.DataFrame) -> dict[str, Any]:
        self.merge_nearest()
        plan, further = self._plan, self.noted("further_gain")
        return {
            **attacked_figures(rows),
            **{name: getattr(plan, name) for name in ("norm", "radius", "attack", "share", "effort")},
            **self.described(plan.goal),
            "further_gain": None if None in further else sum(further),
        }

    def _save_examples(self, group: Group, result: AttackResult) -> None:
        chosen = (result.robust - result.clean).argsort(stable=True)[:_EXAMPLES]
        indices = self.images.indices[: len(group.labels)].to(chosen.device)
        columns = {
            "index": indices,
            "label": group.labels,
            "clean": group.images,
            "adversarial": result.points,
        }
        arrays: dict[str, Any] = {name: column[chosen].cpu().numpy() for name, column in columns.items()}
        write_examples(self.evaluation.path, **arrays)


class AttackedCertification(FullCertification):
    """Certifies adversarial images in place of the clean ones (CRDP paper, Figure 4)."""

    title = "Attacking and certifying"

    def __init__(self, *arguments: Any, plan: AttackPlan) -> None:
        super().__init__(*arguments)
        self._plan = plan

    def score(self, group: Group) -> dict[str, Tensor]:
        result = self._plan.on(self._certifier.model, group, self.evaluation.settings["seed"], work=0.5)
        return super().score(
            replace(group, images=result.points, progress=lambda done: group.progress(done / 2))
        )


def _certified_norm(run: Run, certification: Certification) -> str | None:
    example = torch.zeros(1, *run.folder.training["input_shape"])
    try:
        with measuring(run.classifier, device_of(run.classifier, example)):
            return check_certifiable(run.classifier, example, certification).norm
    except NotCertifiable:
        return None
