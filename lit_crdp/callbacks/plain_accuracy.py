"""Accuracy on clean images, for a classifier that has no certificate."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from lit_crdp.callbacks.grouped import Group, GroupedEvaluation, is_collapsed, with_intervals
from lit_crdp.classifiers import answers, is_randomized
from lit_crdp.execution import seeded

VOTE_DRAWS = 33


def draw_answers(classifier: nn.Module, images: Tensor) -> Tensor:
    """Shape (draws, images). One call for each draw, since a call may share its draw among the images."""
    draws = VOTE_DRAWS if is_randomized(classifier) else 1
    return torch.stack([answers(classifier, classifier(images.clone())) for _ in range(draws)]).cpu()


class PlainAccuracy(GroupedEvaluation):
    title = "Testing"

    def begin(self, classifier: nn.Module, example: Tensor) -> None:
        self._classifier, self._seed = classifier, self.evaluation.settings["seed"]

    def score(self, group: Group) -> dict[str, Tensor]:
        with seeded(group.images.device, self._seed, "accuracy", group.number):
            drawn = draw_answers(self._classifier, group.images)
        group.progress(len(group.images))
        right = drawn == group.labels.cpu()
        return {"prediction": drawn.mode(0).values, "single_draw_accuracy": right.double().mean(0)}

    def summarise(self, rows: pd.DataFrame) -> dict[str, Any]:
        shares = {
            "accuracy": float((rows.prediction == rows.label).mean()),
            "single_draw_accuracy": float(rows.single_draw_accuracy.mean()),
            "certified_accuracy": {},
        }
        collapsed = is_collapsed(
            torch.tensor(rows.prediction.to_numpy()), torch.tensor(rows.label.to_numpy())
        )
        details = {"norm": None, "bound": None, "precision": "float32", "collapsed": collapsed}
        return with_intervals(shares, len(rows)) | details
