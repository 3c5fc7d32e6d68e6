"""Attack an ensemble's first member, and see who stays right (CRDP paper, section 3.5.4)."""

from dataclasses import asdict
from typing import Any

import pandas as pd
from torch import Tensor, nn

from lit_crdp.callbacks import GroupedEvaluation
from lit_crdp.callbacks.grouped import Group, with_intervals
from lit_crdp.classifiers import Committee, answers
from lit_crdp.data import Images
from lit_crdp.experiment.attack import AttackPlan
from lit_crdp.experiment.run import Run
from lit_crdp.runs import Evaluation

_GROUP_SIZE = 500


def transfer_run(run: Run, plan: AttackPlan, images: int | None) -> Evaluation:
    """`analyze` gives the whole transfer matrix, but under a stronger attack, and at many times the cost."""
    chosen = run.images("test", images)
    evaluation = run.folder.evaluation("transfer", run.place("test", chosen) | asdict(plan))
    run.evaluate(TransferAttack(evaluation, chosen, plan))
    return evaluation


class TransferAttack(GroupedEvaluation):
    title = "Attacking the first member"

    def __init__(self, evaluation: Evaluation, images: Images, plan: AttackPlan) -> None:
        super().__init__(evaluation, images, _GROUP_SIZE)
        self._plan = plan

    def begin(self, classifier: nn.Module, example: Tensor) -> None:
        assert isinstance(classifier, Committee)
        self._members = list(classifier.members)

    def score(self, group: Group) -> dict[str, Tensor]:
        points = self._plan.on(self._members[0], group, self.evaluation.settings["seed"]).points
        judged = {f"member_{index}": member for index, member in enumerate(self._members)}
        judged |= {f"{vote}_vote": Committee(self._members, vote=vote) for vote in ("soft", "hard")}
        return {name: (answers(model, model(points)) == group.labels).int() for name, model in judged.items()}

    def summarise(self, rows: pd.DataFrame) -> dict[str, Any]:
        majority = rows.filter(regex="^member_").mean(axis=1) > 0.5
        right = rows.drop(columns=["index", "label"]).assign(majority=majority)
        return with_intervals(right.mean().to_dict(), len(rows))
