"""Evaluate a run on clean images: by certification, or by plain accuracy where there is no noise."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import pandas as pd

from lit_crdp.callbacks import FullCertification, PlainAccuracy
from lit_crdp.callbacks.certificate_tables import from_rows, summary_of, to_columns
from lit_crdp.callbacks.collapse import IsCollapsed, is_collapsed
from lit_crdp.certification import (
    Certificates,
    Certification,
    Metadata,
    check_certifiable,
    group_size,
    reach_of,
)
from lit_crdp.certification.sequential import REVISION
from lit_crdp.classifiers import has_input_noise, is_randomized
from lit_crdp.classifiers.independence import independence_assumed
from lit_crdp.data import Images
from lit_crdp.errors import Collapsed, UserError
from lit_crdp.experiment.attack import AttackedCertification, AttackPlan, revision
from lit_crdp.experiment.run import EXAMPLE_IMAGES, Run
from lit_crdp.runs import Evaluation

# Evaluations that agree on these have the same counts, if their number of samples is fixed.
_SOURCE_OF_COUNTS = ("split", "images", "seed", "inputs", "attack", "samples", "scores", "precision")
_RECORDED_IF_SET = ("safe_share", "shared_thresholds")  # so that stored evaluations keep their names
_VOTED_TOGETHER = 256  # a draw of weight noise costs as much for one image as for many


def evaluate_run(run: Run, split: str = "test") -> Evaluation:
    """The evaluation that the run's own config asks for."""
    plan = run.setup.certification
    if has_input_noise(run.classifier):
        return certify_run(run, plan.full, split, plan.images)
    images = run.images(split, plan.images)
    vote = {"samples": plan.samples, **plan.vote.settings}
    evaluation = run.evaluation("accuracy", run.place(split, images) | vote)
    size = _VOTED_TOGETHER if is_randomized(run.classifier) else group_size(run.device)
    run.evaluate(PlainAccuracy(evaluation, images, size, plan.full, _collapse_test(run)))
    return evaluation


def certify_run(
    run: Run,
    settings: Certification,
    split: str = "test",
    images: int | None = None,
    seed: int | None = None,
    attack: AttackPlan | None = None,
) -> Evaluation:
    """Certify a split, resume doing so, or answer from counts that the run already has.

    With `attack`, it certifies the adversarial images that this attack finds.
    """
    if attack and run.folder.finished and run.folder.summary["status"] == "collapsed":
        raise Collapsed(run.folder.summary["reason"])
    chosen = run.images(split, images)
    check = partial(
        check_certifiable, run.classifier, chosen.sample(EXAMPLE_IMAGES).batch(slice(None))[0], settings
    )
    with independence_assumed():  # the certifier tests it before it draws
        check()
    inputs: dict[str, Any] = {"inputs": "clean"}
    if attack:
        inputs = {"inputs": "attacked", "attack": asdict(attack) | revision(attack.attack)}
    evaluation = run.evaluation("certify", run.place(split, chosen, seed) | inputs | _recorded(settings))
    source = evaluation if evaluation.finished else _with_same_counts(run, evaluation)
    if source is None:
        task = partial(AttackedCertification, plan=attack) if attack else FullCertification
        run.evaluate(task(evaluation, chosen, group_size(run.device), settings, _collapse_test(run)))
        return evaluation
    check()  # stored counts may come from a release that tested less
    if source is not evaluation and run.is_main:
        _answer_from(source, evaluation, settings, _collapse_test(run))
    return evaluation


def _recorded(settings: Certification) -> dict[str, Any]:
    given = {key: one for key, one in asdict(settings).items() if one or key not in _RECORDED_IF_SET}
    return given | ({"stopping_rule": REVISION} if settings.stops_early else {})


def announce_reach(run: Run, settings: Certification, split: str) -> None:
    if run.is_main:
        reach_of(run.classifier, run.images(split, 1).batch(slice(None))[0], settings).announce()


def stored_certificates(evaluation: Evaluation) -> Certificates:
    """The certificates of a finished evaluation."""
    return _certificates_in(evaluation.rows, evaluation)


def _certificates_in(rows: pd.DataFrame, evaluation: Evaluation) -> Certificates:
    summary, stored = evaluation.summary, evaluation.settings
    settings = {name: stored[name] for name in asdict(Certification()) if name in stored}
    settings["stop_early"] = summary["stopped_early"]
    return from_rows(rows, Metadata.stored(summary), Certification(**settings))


def check_not_collapsed(evaluation: Evaluation, was_trained: bool = True) -> None:
    summary = evaluation.summary
    remedy = "a lower learning rate, a longer warm-up or a ramp" if was_trained else "or a denoiser"
    if summary["collapsed"]:
        raise Collapsed(
            f"The classifier collapsed: it gives one answer to next to all {summary['images']:,} "
            f"{summary['split']} images. Try less noise, {remedy}."
        )


def _collapse_test(run: Run) -> IsCollapsed:
    def held_out() -> Iterator[Images]:
        for split in ("validation", "test"):
            with suppress(UserError):  # a folder may hold test images alone
                yield run.images(split)

    return partial(is_collapsed, run.classifier, held_out)


def _with_same_counts(run: Run, evaluation: Evaluation) -> Evaluation | None:
    """An evaluation that drew counts itself: at a fixed n, or stopping as this one would."""
    wanted = evaluation.settings
    for earlier in run.folder.evaluations("certify"):
        summary, settings = earlier.summary, earlier.settings
        if summary["stopped_early"]:
            serves = _without_shared_threshold(settings) == _without_shared_threshold(wanted)
        else:
            serves = all(settings.get(key) == wanted.get(key) for key in _SOURCE_OF_COUNTS)
        if serves and "counts_from" not in summary:
            return earlier
    return None


def _without_shared_threshold(settings: dict[str, Any]) -> dict[str, Any]:
    is_shared = settings["vote_threshold"] in settings.get("shared_thresholds", ())
    return settings | {"vote_threshold": "shared"} if is_shared else settings


def _answer_from(
    source: Evaluation, evaluation: Evaluation, settings: Certification, is_collapsed: IsCollapsed
) -> None:
    rows = source.rows
    drawn = _certificates_in(rows, source)
    certificates = Certificates(drawn.draws, replace(settings, stop_early=drawn.stopped_early), drawn.labels)
    rows = rows.assign(**{name: column.numpy() for name, column in to_columns(certificates).items()})
    origin = {key: source.summary[key] for key in ("split", "images", "device")}
    summary = summary_of(certificates, evaluation.settings["inputs"], is_collapsed)
    evaluation.finish(rows, origin | summary | {"seconds": 0.0, "counts_from": source.name})
