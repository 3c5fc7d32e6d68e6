"""Monte Carlo certification: a cheap pass during training, and the full one afterwards."""

from dataclasses import dataclass, fields, replace
from typing import Any

import pandas as pd
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from lit_crdp.callbacks.certificate_tables import (
    DEFAULT_RADII,
    certified_accuracies,
    from_rows,
    summary_of,
    to_columns,
)
from lit_crdp.callbacks.collapse import IsCollapsed
from lit_crdp.callbacks.grouped import Group, GroupedEvaluation
from lit_crdp.certification import Certificates, Certification, Certifier, Reach, radius_name
from lit_crdp.cluster import ranks
from lit_crdp.data import Images
from lit_crdp.errors import check_count
from lit_crdp.execution import derive_seed
from lit_crdp.runs import Evaluation, read_json, write_json


@dataclass
class CertificationPlan(Certification):
    """The certification of a run.

    Args:
        images: Test images to evaluate, spread over the split. By default all of them.
        validation_images: Images of the cheap pass after each epoch. Zero skips it.
        validation_samples: Noisy passes for each of those images.
    """

    images: int | None = None
    validation_images: int = 100
    validation_samples: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.images is not None:
            check_count("images", self.images)
        check_count("validation_images", self.validation_images, at_least=0)
        check_count("validation_samples", self.validation_samples)

    @property
    def full(self) -> Certification:
        return Certification(**{field.name: getattr(self, field.name) for field in fields(Certification)})

    @property
    def quick(self) -> Certification:
        full = replace(self.full, safe_share=None, shared_thresholds=None)
        return replace(full, samples=self.validation_samples, radii=self.radii or DEFAULT_RADII)


def certified_column(radius: float) -> str:
    return f"val_certified_accuracy_{radius_name(radius)}"


class QuickCertification(Callback):
    """Logs certified accuracy on a few validation images, at the radii that so few samples can reach."""

    def __init__(self, images: Images, reach: Reach, seed: int) -> None:
        self._images, self._settings, self._seed = (
            images,
            reach.rule.settings,
            derive_seed(seed, "validation"),
        )
        self._radii = list(filter(reach.covers, self._settings.radii or ()))

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        classifier, (images, labels) = pl_module.get_submodule("classifier"), self._images.batch(slice(None))
        certifier = Certifier(classifier, images, self._settings, self._seed, len(images))
        certificates = certifier.certificates(images, labels.cpu())
        certified = certified_accuracies(certificates, self._radii).values()
        figures = dict(zip(map(certified_column, self._radii), certified, strict=True))
        pl_module.log_dict({"val_accuracy": certificates.vote_accuracy, **figures}, sync_dist=True)


class FullCertification(GroupedEvaluation):
    """Certifies a split, and keeps the raw counts."""

    title = "Certifying"

    def __init__(
        self,
        evaluation: Evaluation,
        images: Images,
        group_size: int,
        settings: Certification,
        is_collapsed: IsCollapsed,
    ) -> None:
        super().__init__(evaluation, images, group_size)
        self._settings, self._is_collapsed = settings, is_collapsed

    def begin(self, classifier: nn.Module, example: Tensor) -> None:
        # The network is probed on images from all over the split, whose first group may hold one class.
        example = self.images.sample(len(example)).to(example.device).batch(slice(None))[0]

        def certifier(precision: str) -> Certifier:
            settings = replace(self._settings, precision=precision)
            return Certifier(
                classifier, example, settings, self.evaluation.settings["seed"], len(self.images)
            )

        # A certificate is about the network as it was run, so resuming and other ranks keep the precision.
        record = self.evaluation.groups_path / "precision.json"
        self._certifier = certifier(
            read_json(record)["precision"] if record.exists() else self._settings.precision
        )
        precision = ranks.from_main("the precision", self._certifier.sampler.precision)
        if ranks.is_main:
            write_json(record, {"precision": precision})
        elif precision != self._certifier.sampler.precision:
            self._certifier = certifier(precision)

    def score(self, group: Group) -> dict[str, Tensor]:
        draws = self._certifier.draw(group.images, group.number, group.progress, group.labels)
        return to_columns(Certificates(draws, self._settings))

    def summarise(self, rows: pd.DataFrame) -> dict[str, Any]:
        certificates = from_rows(rows, self._certifier.metadata, self._settings)
        return summary_of(certificates, self.evaluation.settings["inputs"], self._is_collapsed)
