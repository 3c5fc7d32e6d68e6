"""Train a config's defense into a run folder, or resume doing so."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from lightning import Callback

from lit_crdp.callbacks import Checkpoints, QuickCertification, TrainingProgress, read_checkpoint
from lit_crdp.callbacks.checkpoints import write_checkpoint
from lit_crdp.certification import certify
from lit_crdp.classifiers import has_input_noise
from lit_crdp.errors import UserError
from lit_crdp.execution import keep_freed_memory, prefer_channels_last
from lit_crdp.experiment.config import Setup
from lit_crdp.experiment.run import Run, restore_best
from lit_crdp.experiment.sameness import behaviour, check_same_inputs, record_inputs
from lit_crdp.experiment.trainers import HARDWARE, new_trainer
from lit_crdp.runs import RunFolder, write_json

log = logging.getLogger(__name__)
Row = dict[str, float]
_ALWAYS_LOGGED = ["val_loss", "val_single_draw_accuracy"]


def prepare(setup: Setup, folder: RunFolder) -> Run:
    """Load the data and build the classifier, so that every mistake shows before anything is written."""
    data, defense = setup.data, setup.defense
    if setup.trainer["max_epochs"] == 0 and not defense.starts_trained:
        raise UserError("With trainer.max_epochs 0 the network would stay random: name its --model.weights.")
    if 0 < setup.trainer["max_epochs"] < defense.stages:
        raise UserError(
            f"Boosting trains members in turn: set trainer.max_epochs to at least {defense.stages}."
        )
    data.seed = setup.seed
    torch.manual_seed(setup.seed)
    defense.build(data.input_shape, len(data.class_names), pretrained=not folder.trained)
    example, _ = data.split("test").batch(slice(2))
    if has_input_noise(defense.classifier):
        trial = replace(setup.certification.full, samples=1)
        certify(defense.classifier, example, seed=0, **vars(trial))
    setup.selection.check_monitor(logged_figures(setup))
    return Run(folder, setup, {key: setup.trainer[key] for key in HARDWARE})


def logged_figures(setup: Setup) -> list[str]:
    """The validation columns of a prepared run's metrics.csv."""
    return _ALWAYS_LOGGED + [name for check in _quick_pass(setup) for name in check.logged]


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
    trainer = new_trainer(
        setup.trainer, [*_quick_pass(setup), checkpoints, *progress, *callbacks], defense.stages
    )
    resuming = folder.last_checkpoint.exists()
    (check_same_inputs if resuming else record_inputs)(folder, setup)
    if trainer.max_epochs:
        keep_freed_memory()
        prefer_channels_last(defense.classifier, data.split("validation").batch(slice(2))[0])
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
        checkpoints.save_metrics()
        restore_best(folder, setup)
        record: dict[str, Any] = {
            "input_shape": data.input_shape,
            "class_names": data.class_names,
            "data_fingerprint": data.fingerprint,
            "behaviour": behaviour(defense.classifier, data.input_shape),
            "epochs": len(checkpoints.rows),
            "best_epoch": read_checkpoint(folder.best_checkpoint)["epoch"] if checkpoints.rows else None,
            "seconds": sum(row["seconds"] for row in checkpoints.rows),
            "precision": trainer.precision,
        }
        write_json(folder.training_path, record)
    trainer.strategy.barrier()


def _quick_pass(setup: Setup) -> list[QuickCertification]:
    plan = setup.certification
    if not (
        setup.trainer["max_epochs"] and plan.validation_images and has_input_noise(setup.defense.classifier)
    ):
        return []
    return [
        QuickCertification(
            setup.data.split("validation").sample(plan.validation_images), plan.quick, setup.seed
        )
    ]


def _epoch_line(row: Row, epochs: int) -> str:
    parts = [f"Epoch {row['epoch'] + 1:.0f}/{epochs}"]
    parts += [f"{name} {row[name]:.4f}" for name in ("train_loss", "val_loss") if name in row]
    parts += [
        f"{name} {row[name]:.1%}" for name in ("val_single_draw_accuracy", "val_accuracy") if name in row
    ]
    return "  ".join([*parts, f"{row['seconds']:.0f} s"])
