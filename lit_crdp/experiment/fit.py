"""The whole of `fit`: train, evaluate on the test split, and write the record."""

import platform
from importlib.metadata import version
from pathlib import Path
from typing import Any

from lit_crdp import __version__
from lit_crdp.errors import Collapsed
from lit_crdp.experiment.certify import check_not_collapsed, evaluate_run
from lit_crdp.experiment.config import Config, instantiate
from lit_crdp.experiment.examples import save_examples
from lit_crdp.experiment.run import Run, open_run
from lit_crdp.experiment.sameness import check_same_inputs, check_same_settings
from lit_crdp.experiment.tracking import tracked
from lit_crdp.experiment.trainers import new_trainer
from lit_crdp.experiment.training import prepare, train
from lit_crdp.networks import is_built_in
from lit_crdp.report import write_report
from lit_crdp.runs import RunFolder, write_json


def fit(config: Config, run_dir: str | Path) -> dict[str, Any] | None:
    """Make, resume or just read the run of a resolved config. Returns its summary; None on further ranks."""
    folder = RunFolder(run_dir)
    check_same_settings(folder, config)
    setup = instantiate(config)
    if folder.trained:
        check_same_inputs(folder, setup)
        if not is_built_in(network := config["model"]["init_args"]["network"]):
            open_run(folder.path, network)  # refuses code that has changed since
    if not folder.finished:
        new_trainer(setup.trainer)  # refuses its settings before the folder is claimed
        run = prepare(setup, folder)
        if not run.is_main:
            train(run)
            evaluate_run(run)
            return None
        with folder.locked():
            check_same_settings(folder, config)
            folder.claim(config)
            with tracked(run.setup.tracking, folder.path, config) as tracker:
                train(run, on_epoch=tracker.log_epoch)
                finish(run)
                write_report([folder.path])
                tracker.log_results(folder)
                _raise_if_collapsed(folder)
    elif not folder.report_path.exists():
        write_report([folder.path])
    _raise_if_collapsed(folder)
    return folder.summary


def finish(run: Run) -> None:
    """Evaluate a trained run on the test split, and write its summary. Call it with the lock held."""
    evaluation = evaluate_run(run)
    save_examples(run)
    outcome = {"status": "finished"}
    try:
        check_not_collapsed(evaluation)
    except Collapsed as collapse:
        outcome = {"status": "collapsed", "reason": str(collapse)}
    versions = {"lit_crdp": __version__, "python": platform.python_version()}
    versions |= {name: version(name) for name in ("torch", "lightning", "statsmodels")}
    origin = {"evaluation": evaluation.name, "seed": run.setup.seed, "versions": versions}
    write_json(run.folder.summary_path, outcome | evaluation.summary | origin)


def _raise_if_collapsed(folder: RunFolder) -> None:
    if folder.summary["status"] == "collapsed":
        raise Collapsed(f"{folder.summary['reason']} Its files are in {folder.path}.")
