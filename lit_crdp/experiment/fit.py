"""The whole of `fit`: train, evaluate on the test split, and write the record."""

import platform
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lit_crdp import __version__
from lit_crdp.classifiers import has_input_noise
from lit_crdp.cluster import ranks
from lit_crdp.errors import Collapsed, UserError
from lit_crdp.experiment.bare import with_noise_free_accuracy
from lit_crdp.experiment.certify import check_not_collapsed, evaluate_run
from lit_crdp.experiment.config import Config, identity, instantiate
from lit_crdp.experiment.examples import save_examples
from lit_crdp.experiment.hardware import HARDWARE
from lit_crdp.experiment.in_force import in_force, with_clamp
from lit_crdp.experiment.inputs import first_change
from lit_crdp.experiment.repetition import check_still_valid
from lit_crdp.experiment.run import Run, open_run
from lit_crdp.experiment.sameness import check_same_settings, has_begun
from lit_crdp.experiment.sync import keep_stricter_mode
from lit_crdp.experiment.tracking import Tracking, tracked
from lit_crdp.experiment.trainers import new_trainer
from lit_crdp.experiment.training import prepare, reach_for, train
from lit_crdp.report import write_report
from lit_crdp.runs import RunFolder, fingerprint, write_json


def fit(config: Config, run_dir: str | Path) -> dict[str, Any] | None:
    """Make, resume or just read the run of a resolved config. Returns its summary; None on further ranks."""
    folder = RunFolder(run_dir)
    _fit(config, folder)
    if not ranks.is_main:
        return None
    if folder.summary["status"] == "collapsed":
        raise Collapsed(f"{folder.summary['reason']} Its files are in {folder.path}.")
    return folder.summary


def fitted_run(config: Config, folder: RunFolder, before_work: Callable[[Run], None]) -> Run:
    """The same, for more work on the run, which may have collapsed. `before_work` sees it ready."""
    if run := _fit(config, folder, before_work):
        return run
    run = open_run(folder.path, hardware={key: config["trainer"][key] for key in HARDWARE}, trust=True)
    before_work(run)
    with run.locked():
        if run.is_main:
            keep_stricter_mode(folder, Tracking(**config["wandb"]))
    return run


def _fit(
    config: Config, folder: RunFolder, before_work: Callable[[Run], None] = lambda run: None
) -> Run | None:
    """None where the run had finished before."""
    ranks.require_same("their settings", fingerprint(identity(config)))
    check_same_settings(folder, config)
    setup = instantiate(config)
    config = with_clamp(config, setup, folder)
    check_same_settings(folder, config)
    setup = replace(instantiate(config), data=setup.data)
    if folder.trained:
        check_still_valid(folder, setup)
    if folder.finished:
        if ranks.is_main and not folder.report_path.exists():
            write_report([folder.path])
        return None
    new_trainer(setup.trainer)  # refuses its settings before the folder is claimed
    config = ranks.from_main("the settings in force", in_force(config, setup, folder))
    run = prepare(replace(instantiate(config), data=setup.data), folder)
    if change := first_change(ranks.from_main("the run's inputs", run.inputs), run.inputs):
        raise UserError(f"{change} between rank 0 and rank {ranks.rank}. Give each node the same files.")
    if run.is_main and has_input_noise(run.classifier) and not has_begun(folder):
        reach_for(run.setup, setup.certification.full).announce()
    before_work(run)
    with run.locked():
        if not run.is_main:
            train(run)
            evaluate_run(run)
            return run
        check_same_settings(folder, config)
        folder.claim(config)
        keep_stricter_mode(folder, setup.tracking)
        # A collapse ends the tracked run as failed.
        with suppress(Collapsed), tracked(setup.tracking, folder.path, config) as tracker:
            train(run, on_epoch=tracker.log_epoch)
            finish(run)
            write_report([folder.path])
            tracker.log_results(folder)
            if folder.summary["status"] == "collapsed":
                raise Collapsed(folder.summary["reason"])
    return run


def finish(run: Run) -> None:
    """Evaluate a trained run on the test split, and write its summary. Call it with the lock held."""
    evaluation = evaluate_run(run)
    save_examples(run, evaluation)
    outcome = {"status": "finished"}
    try:
        check_not_collapsed(evaluation, was_trained=run.folder.training["epochs"] > 0)
    except Collapsed as collapse:
        outcome = {"status": "collapsed", "reason": str(collapse)}
    versions = {"lit_crdp": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("torch", "lightning", "statsmodels")}
    figures = {key: value for key, value in evaluation.summary.items() if key != "table"}
    if has_input_noise(run.classifier):
        figures = with_noise_free_accuracy(figures, run)
    origin = {"evaluation": evaluation.name, "seed": run.setup.seed, "versions": versions}
    write_json(run.folder.summary_path, outcome | figures | origin)
