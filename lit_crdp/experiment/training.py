"""Train a config's defense into a run folder, or resume doing so."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning import Callback

from lit_crdp.callbacks import Checkpoints, QuickCertification, TrainingProgress, read_checkpoint
from lit_crdp.callbacks.certification import certified_column
from lit_crdp.callbacks.checkpoints import write_checkpoint
from lit_crdp.certification import Certification, OutOfReach, Reach, certify, reach_of
from lit_crdp.classifiers import has_input_noise
from lit_crdp.classifiers.drowning import warn_if_drowned
from lit_crdp.cluster import ranks
from lit_crdp.errors import UserError
from lit_crdp.execution import prefer_channels_last
from lit_crdp.experiment.behaviour import behaviour
from lit_crdp.experiment.config import Setup
from lit_crdp.experiment.continuation import Continuation
from lit_crdp.experiment.ddp import process_group
from lit_crdp.experiment.hardware import HARDWARE
from lit_crdp.experiment.inputs import Tensors, given_share, inputs_of, random_weights
from lit_crdp.experiment.plausibility import check_plausible
from lit_crdp.experiment.run import EXAMPLE_IMAGES, Run, restore_best
from lit_crdp.experiment.sameness import (
    check_same_inputs,
    has_begun,
    record_inputs,
    recorded_data,
)
from lit_crdp.experiment.trainers import new_trainer
from lit_crdp.runs import RunFolder, checksum, write_json

log = logging.getLogger(__name__)
Row = dict[str, float]
_IMAGES_FOR_SIGNAL = 32
_ALWAYS_LOGGED = ["val_loss", "val_single_draw_accuracy"]


def prepare(setup: Setup, folder: RunFolder) -> Run:
    """Load the data and build the classifier, so that every mistake shows before anything is written."""
    setup = replace(setup, data=recorded_data(folder, setup.data))
    data, defense, epochs = setup.data, setup.defense, setup.trainer["max_epochs"]
    defense.check_epochs(epochs)
    inputs = {} if folder.trained else inputs_of(setup)
    if has_begun(folder):
        check_same_inputs(folder, setup, inputs)
    data.seed = setup.seed
    torch.manual_seed(setup.seed)
    defense.build(data.input_shape, len(data.class_names), pretrained=not folder.trained)
    if epochs and not any(weight.requires_grad for weight in defense.parameters()):
        raise UserError("No weight of this model can be trained: set trainer.max_epochs 0, or use evaluate.")
    if setup.continue_from and not has_begun(folder):
        if epochs == 0:
            raise UserError("continue_from trains further: set trainer.max_epochs to the further epochs.")
        Continuation(setup)  # refuses a run that does not fit
    if has_input_noise(defense.classifier):
        trial = replace(setup.certification.full, samples=1, radii=None)
        certify(defense.classifier, _example(setup)[:2], seed=0, **vars(trial))
    if not folder.trained:
        _check_monitor(setup)
    if not (has_begun(folder) or setup.continue_from):
        _check_given_weights(setup, inputs["tensors"])
    return Run(folder, setup, {key: setup.trainer[key] for key in HARDWARE}, inputs)


def _check_given_weights(setup: Setup, tensors: Tensors) -> None:
    """Where no training will mend them."""
    classifier, frozen = setup.defense.classifier, setup.defense.frozen_network
    if setup.trainer["max_epochs"] == 0:
        check_plausible(setup, given_share(classifier, tensors))
    elif frozen is not None:
        for name in random_weights(classifier, tensors, frozen)[:1]:
            raise UserError(
                f"The frozen network's weights would stay random (first: {name}).\n"
                "Name them with --model.weights, or set --model.frozen false."
            )
        check_plausible(setup, given_share=1.0)


def reach_for(setup: Setup, settings: Certification) -> Reach:
    """Of a prepared run's classifier."""
    return reach_of(setup.defense.classifier, _example(setup), settings)


def logged_figures(setup: Setup) -> list[str]:
    """The validation columns of a prepared run's metrics.csv, where the samples reach every radius."""
    if not _has_quick_pass(setup):
        return _ALWAYS_LOGGED
    return [*_ALWAYS_LOGGED, "val_accuracy", *map(certified_column, setup.certification.quick.radii or ())]


def _check_monitor(setup: Setup) -> None:
    setup.selection.check_monitor(logged_figures(setup))
    for radius in setup.certification.quick.radii or ():
        if setup.selection.monitor == certified_column(radius):
            try:
                reach_for(setup, setup.certification.quick).require(radius)
            except OutOfReach as error:
                raise OutOfReach(f"For selection.monitor and validation_samples, {error}") from error


def _example(setup: Setup) -> torch.Tensor:
    return setup.data.split("test").sample(EXAMPLE_IMAGES).batch(slice(None))[0].cpu()


def train(
    run: Run, callbacks: Sequence[Callback] = (), on_epoch: Callable[[Row], None] = lambda row: None
) -> None:
    """Leave a prepared run trained, with its best weights loaded. Lock and claim its folder first."""
    if not run.folder.trained:
        _fit(run, callbacks, on_epoch)
    restore_best(run.folder, run.setup)


def _fit(run: Run, callbacks: Sequence[Callback], on_epoch: Callable[[Row], None]) -> None:
    folder, setup = run.folder, run.setup
    data, defense = setup.data, setup.defense

    def report(row: Row) -> None:
        log.info("%s", _epoch_line(row, setup.trainer["max_epochs"]))
        on_epoch(row)

    checkpoints = Checkpoints(folder, setup.selection, setup.seed, report)
    progress = [] if setup.trainer["enable_progress_bar"] is False else [TrainingProgress()]
    resuming = folder.last_checkpoint.exists()
    start = [Continuation(setup)] if setup.continue_from and not resuming else []
    callbacks = [*start, *_quick_pass(setup), checkpoints, *progress, *callbacks]
    trainer = new_trainer(setup.trainer, callbacks, defense.stages)
    ranks.wait_for_all("the first epoch")  # each rank has seen where training stands
    if not resuming and trainer.is_global_zero:
        # A start that was cut short may have had other inputs.
        folder.best_checkpoint.unlink(missing_ok=True)
        record_inputs(folder, run.inputs)
    if trainer.max_epochs:
        if not resuming and trainer.is_global_zero:
            sample = data.split("train").sample(_IMAGES_FOR_SIGNAL).batch(slice(None))[0].cpu()
            warn_if_drowned(defense.classifier, sample, len(data.class_names))
        prefer_channels_last(defense.classifier, data.split("validation").batch(slice(2))[0])
        with process_group(trainer):
            trainer.fit(
                defense,
                datamodule=data,
                ckpt_path=folder.last_checkpoint if resuming else None,
                weights_only=True,
            )
    if trainer.is_global_zero:
        if not folder.best_checkpoint.exists():  # nothing was validated
            checkpoints.save_best(trainer, defense)
        if not trainer.max_epochs:
            write_checkpoint(folder.last_checkpoint, read_checkpoint(folder.best_checkpoint))
        table = checkpoints.save_metrics()
        restore_best(folder, setup)
        record: dict[str, Any] = {
            "input_shape": data.input_shape,
            "class_names": data.class_names,
            "data_fingerprint": data.fingerprint,
            "split_fingerprints": data.split_fingerprints,
            "checkpoint": checksum(folder.best_checkpoint),
            "table": table,
            **behaviour(defense.classifier, data.input_shape),
            "epochs": len(checkpoints.rows),
            "best_epoch": read_checkpoint(folder.best_checkpoint)["epoch"] if checkpoints.rows else None,
            "seconds": sum(row["seconds"] for row in checkpoints.rows),
            "precision": trainer.precision,
        }
        write_json(folder.training_path, record)
    ranks.wait_for_all("the record of training", folder.path)


def _has_quick_pass(setup: Setup) -> bool:
    wanted = setup.trainer["max_epochs"] and setup.certification.validation_images
    return bool(wanted) and has_input_noise(setup.defense.classifier)


def _quick_pass(setup: Setup) -> list[QuickCertification]:
    if not _has_quick_pass(setup):
        return []
    images = setup.data.split("validation").sample(setup.certification.validation_images)
    return [QuickCertification(images, reach_for(setup, setup.certification.quick), setup.seed)]


def _epoch_line(row: Row, epochs: int) -> str:
    parts = [f"Epoch {row['epoch'] + 1:.0f}/{epochs}"]
    parts += [f"{name} {row[name]:.4f}" for name in ("train_loss", "val_loss") if name in row]
    parts += [
        f"{name} {row[name]:.1%}" for name in ("val_single_draw_accuracy", "val_accuracy") if name in row
    ]
    return "  ".join([*parts, f"{row['seconds']:.0f} s"])
