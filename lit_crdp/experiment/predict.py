"""Answers for image files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from lit_crdp.callbacks import progress_bar
from lit_crdp.callbacks.plain_accuracy import draw_answers
from lit_crdp.certification import Certificates, Certification, Certifier, Tally, group_size
from lit_crdp.classifiers import has_input_noise
from lit_crdp.data import read_image
from lit_crdp.execution import seeded
from lit_crdp.experiment.run import Run
from lit_crdp.voting import ABSTAIN


@dataclass(frozen=True)
class Prediction:
    """`answer` is a class name, or None for an abstention."""

    path: Path
    answer: str | None
    radius: float | None
    norm: str | None


def predict(run: Run, paths: Sequence[Path], settings: Certification, seed: int) -> Iterator[Prediction]:
    training, classifier = run.folder.training, run.classifier.to(run.device)
    images = torch.stack([read_image(path, tuple(training["input_shape"])) for path in paths])
    groups, norm = images.split(group_size(run.device)), None
    if has_input_noise(classifier):
        certifier = Certifier(classifier, images, _in_the_runs_precision(run, settings), seed, len(images))
        with progress_bar("Certifying", len(paths)) as advance:
            draws = Tally.joined(
                [certifier.draw(group, number, advance) for number, group in enumerate(groups)]
            )
        certificates = Certificates(draws, certifier.settings)
        labels, radii, norm = certificates.prediction, certificates.radius, certificates.norm
    else:
        with torch.no_grad(), seeded(run.device, seed, "predict"):
            labels = torch.cat(
                [draw_answers(classifier, group.to(run.device)).mode(0).values for group in groups]
            )
        radii = torch.full((len(paths),), torch.nan)
    for path, label, radius in zip(paths, labels.tolist(), radii, strict=True):
        answer = None if label == ABSTAIN else training["class_names"][label]
        yield Prediction(path, answer, None if radius.isnan() else radius.item(), norm)


def _in_the_runs_precision(run: Run, settings: Certification) -> Certification:
    """Certified accuracy is about the network as it was run, so predictions run it the same way."""
    if settings.precision == "auto" and run.folder.finished:
        settings = replace(settings, precision=run.folder.summary["precision"])
    return replace(settings, radii=None)
