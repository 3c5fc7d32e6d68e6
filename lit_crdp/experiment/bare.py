"""A noisy run's network by itself, without noise or denoiser: what smoothing costs, and what it gains."""

from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn

from lit_crdp.callbacks.grouped import with_intervals
from lit_crdp.certification import Certification
from lit_crdp.certification.plain_vote import PlainVote
from lit_crdp.classifiers import bare
from lit_crdp.data import Images
from lit_crdp.execution import batch_rows, device_of, measuring, seeded
from lit_crdp.experiment.attack import AttackPlan, SplitAttack, attack_group_size, revision
from lit_crdp.experiment.run import Run
from lit_crdp.runs import Evaluation


def shares_of_one_pass(model: nn.Module, images: Images) -> Tensor:
    """For each image, the share of each class: in one draw, unless the draws can be listed."""
    example, _ = images.batch(slice(1))
    device, vote = device_of(model, example), PlainVote(model, Certification(samples=1))
    with measuring(model, device), seeded(device, "one pass"):
        batches = torch.arange(len(images)).split(batch_rows(model, example.to(device)))
        return torch.cat([vote.shares(images.batch(rows)[0].to(device)) for rows in batches])


def with_noise_free_accuracy(summary: dict[str, Any], run: Run) -> dict[str, Any]:
    """On the images that the run certifies."""
    images = run.images("test", run.setup.certification.images)
    answers = shares_of_one_pass(bare(run.classifier.to(run.device)), images).argmax(1)
    found = with_intervals(
        {"noise_free_accuracy": (answers == images.labels.cpu()).double().mean().item()}, len(images)
    )
    return summary | found | {"intervals": summary["intervals"] | found["intervals"]}


def attack_bare(run: Run, plan: AttackPlan, images: int | None) -> Evaluation:
    """Its own kind of evaluation, since no certificate is about this classifier."""
    chosen = run.images("test", images)
    evaluation = run.evaluation("bare", run.place("test", chosen) | asdict(plan) | revision(plan.attack))
    run.evaluate(_BareAttack(evaluation, chosen, attack_group_size(run, bare(run.classifier)), plan))
    return evaluation


class _BareAttack(SplitAttack):
    def begin(self, classifier: nn.Module, example: Tensor) -> None:
        self.title = self.title.replace("Attacking", "Attacking the bare network")
        super().begin(bare(classifier), example)
