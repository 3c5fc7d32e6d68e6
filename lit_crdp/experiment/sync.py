"""Bringing a W&B run up to date from its folder, after a later command or on request."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from lit_crdp.errors import RunFailure, UserError
from lit_crdp.experiment.tracking import MODES, TRIAL_LOG, Tracker, Tracking, content_of, tracked
from lit_crdp.report import wandb_client
from lit_crdp.report.folders import Paths, folders_meant_by
from lit_crdp.report.wandb_client import RUN_RECORD
from lit_crdp.report.wandb_preferences import require_online
from lit_crdp.runs import RunFolder, SweepFolder, config_text, read_json, write_text

log = logging.getLogger(__name__)


class _Failed(Exception):
    """Tells W&B that the run had failed."""


def keep_stricter_mode(folder: RunFolder, asked: Tracking) -> None:
    """Otherwise a later command would upload what this one withholds. Call it with the lock held."""
    config = folder.config
    if MODES.index(asked.mode) > MODES.index(max(config["wandb"]["mode"], "online", key=MODES.index)):
        write_text(
            folder.config_path, config_text(config | {"wandb": config["wandb"] | {"mode": asked.mode}})
        )


def log_new_results(folder: RunFolder) -> None:
    """Add a later command's results to the folder's W&B run, if it has one. Call it with the lock held."""
    if not (folder.path / RUN_RECORD).exists():
        return
    try:
        record = read_json(folder.path / RUN_RECORD)
        settings = _settings(folder.config, record).in_force()
        if settings.mode == "online" and record.get("login") != wandb_client.require_login():
            settings = settings.offline_because("this run was not uploaded with your login")
        if settings.mode != "disabled" and not _is_logged(folder.path, record, settings):
            _log_run(folder, settings)
    except Exception as error:  # the results are saved, and the command has succeeded
        log.warning("Nothing is logged to W&B (%s).", wandb_client.reason(error))


def sync(
    paths: Paths, project: str | None = None, entity: str | None = None, again: bool = False
) -> Iterator[dict[str, Any]]:
    """Upload each tracked run and trial under these folders, and say what became of it.

    It reads the folders' own files, so it matters neither where they were written nor what W&B logged there.
    """
    require_online("sync")
    Tracking(project)  # refuses a bad name
    directories = [one for path in paths for found in folders_meant_by(Path(path)) for one in _tracked(found)]
    if not directories:
        raise UserError("There is nothing to sync: W&B was disabled for these runs.")
    changes = {name: value for name, value in {"project": project, "entity": entity}.items() if value}
    for directory in dict.fromkeys(directories):
        try:
            outcome = _sync_one(directory, changes, again)
        except UserError as error:
            outcome = {"state": "skipped", "reason": wandb_client.reason(error)}
        except Exception as error:
            reason = wandb_client.reason(error)
            raise RunFailure(f"W&B did not take {directory} ({reason}). The same command resumes.") from error
        yield {"path": str(directory)} | outcome


def _tracked(path: Path) -> list[Path]:
    records = (sorted(path.glob(f"{inner}{RUN_RECORD}")) for inner in ("", "scales/*/", "trials/*/"))
    return [record.parent for found in records for record in found]


def _sync_one(directory: Path, changes: dict[str, str], again: bool) -> dict[str, Any]:
    folder, record = RunFolder(directory), read_json(directory / RUN_RECORD)
    trial = _trial_log(directory) if SweepFolder(directory.parent.parent).exists else None
    settings = _settings(trial["config"] if trial else folder.config, record | changes)
    if settings.mode == "disabled":
        raise UserError("its wandb.mode is disabled")
    settings = replace(settings, mode="online")
    with folder.locked():
        if _is_logged(directory, record, settings) and not again:
            return {"state": "up to date"}
        if trial:
            tracker = _log_trial(directory, settings, trial)
        else:
            tracker = _log_run(folder, settings, must_be_online=True)
    if tracker.missed:
        raise RunFailure(tracker.missed)
    return {"state": "uploaded", "url": tracker.url}


def _trial_log(directory: Path) -> dict[str, Any]:
    if not (directory / TRIAL_LOG).exists():
        raise UserError(
            "it is running, was killed or is from version 0.1.0. `wandb sync` uploads its own log"
        )
    return read_json(directory / TRIAL_LOG)


def _settings(config: dict[str, Any], record: dict[str, Any]) -> Tracking:
    """The config says whether to log, and the record where the run is."""
    return Tracking(**config["wandb"] | {name: record[name] for name in ("project", "entity")})


def _is_logged(directory: Path, record: dict[str, Any], settings: Tracking) -> bool:
    is_there = (record["project"], record["entity"]) == (settings.project, settings.entity)
    return (
        is_there
        and record["mode"] in ("online", settings.mode)
        and record.get("logged") == content_of(directory)
    )


def _log_run(folder: RunFolder, settings: Tracking, must_be_online: bool = False) -> Tracker:
    with (
        suppress(_Failed),
        tracked(settings, folder.path, folder.config, must_be_online=must_be_online) as tracker,
    ):
        tracker.log_results(folder)
        if not folder.finished or folder.summary["status"] == "collapsed":
            raise _Failed
    return tracker


def _log_trial(directory: Path, settings: Tracking, trial: dict[str, Any]) -> Tracker:
    about = trial["config"], trial["name"], trial["group"]
    with suppress(_Failed), tracked(settings, directory, *about, must_be_online=True) as tracker:
        tracker.catch_up(lambda: trial["epochs"])
        tracker.log_summary(trial["summary"])
        if trial["failed"]:
            raise _Failed
    return tracker
