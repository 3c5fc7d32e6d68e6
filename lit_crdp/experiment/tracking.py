"""A copy of each run in Weights & Biases. The run folder is the record, so nothing here may stop a run."""

import json
import logging
import secrets
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from lit_crdp.errors import UserError, check_choice, check_number
from lit_crdp.report import wandb_client
from lit_crdp.report.wandb_client import RUN_RECORD
from lit_crdp.report.wandb_preferences import Preferences, preferences
from lit_crdp.report.wandb_waiting import while_uploading, within
from lit_crdp.runs import RunFolder, fingerprint, read_json, write_json

log = logging.getLogger(__name__)
MODES = ("auto", "online", "offline", "disabled")  # each overrules those before it
TRIAL_LOG = "logged.json"  # all that a trial logged: its folder has no config, metrics or summary
_MOST_SECONDS_TO_CLOSE = 15.0  # a process that SLURM stops has 30 in all
_PROJECT_RULE = "1 to 128 characters, and none of / \\ # ? % :"
_unreachable: dict[str, str] = {}


@dataclass
class Tracking:
    """Where a run is logged in Weights & Biases.

    Args:
        project: The W&B project; by default W&B's own setting, such as WANDB_PROJECT, or else lit-crdp.
        entity: The team or user that owns the project; by default W&B's own setting, or else yours.
        mode: online, offline, disabled, or auto: online if you are logged in. If W&B itself is set to
            offline or disabled, that wins.
        upload_checkpoint: Also log the best checkpoint as an artifact.
        timeout: Seconds to wait for a W&B that does not answer, or for an upload that stands still.
    """

    project: str | None = None
    entity: str | None = None
    mode: str = "auto"
    upload_checkpoint: bool = False
    timeout: float = 8.0

    def __post_init__(self) -> None:
        self.mode = check_choice("wandb.mode", self.mode, MODES)
        check_number("wandb.timeout", self.timeout, above=0)
        if self.project is not None and not _is_project_name(self.project):
            raise UserError(f"wandb.project must have {_PROJECT_RULE}")
        self._offline_cause: str | None = None

    def in_force(self) -> "Tracking":
        """These settings with the mode, project and entity that a run would have now. It sends no request."""
        preferred = preferences()
        mode, project = self._mode_under(preferred), self.project or preferred.project or wandb_client.PROJECT
        if not _is_project_name(project):
            _warn_once(f"Nothing is logged to W&B: its project {project!r} must have {_PROJECT_RULE}")
            mode, project = "disabled", wandb_client.PROJECT
        settled = replace(self, mode=mode, project=project, entity=self.entity or preferred.entity)
        settled._offline_cause = self._offline_cause
        cause = _login_problem() if mode == "online" else None
        return settled.offline_because(cause) if cause else settled

    def offline_because(self, cause: str) -> "Tracking":
        offline = replace(self, mode="offline")
        offline._offline_cause = cause
        return offline

    @property
    def seconds_to_close(self) -> float:
        """A little more than for one answer, since closing a run takes up to five requests in a row."""
        return min(1.25 * self.timeout, _MOST_SECONDS_TO_CLOSE)

    def _mode_under(self, preferred: Preferences) -> str:
        mode = max(self.mode, preferred.mode, key=MODES.index)
        # Whoever sets WANDB_MODE and asks for nothing else knows why.
        is_expected = mode in (self.mode, "online") or (self.mode, preferred.origin) == ("auto", "WANDB_MODE")
        if not is_expected:
            overruled = "" if self.mode == "auto" else f", which overrules wandb.mode: {self.mode}"
            _warn_once(f"Nothing is uploaded: {preferred.why_off}{overruled}.")
        return mode


def _is_project_name(name: str) -> bool:
    return 0 < len(name) <= 128 and not set(name) & set("/\\#?%:")


class Tracker:
    """Logs to one W&B run, or to none if W&B is disabled or could not start."""

    def __init__(self, settings: Tracking, run: Any = None) -> None:
        self._settings, self._run = settings, run
        self.epochs: list[dict[str, Any]] = []
        self.summary: dict[str, Any] = {}
        self.has_results = False
        self.missed: str | None = None  # why W&B lacks a part

    @property
    def url(self) -> str | None:
        return self._run.url

    def log_epoch(self, row: Mapping[str, Any]) -> None:
        """One row of metrics.csv."""
        self.epochs.append(dict(row))
        self._attempt(lambda: self._run.log(dict(row)))

    def catch_up(self, rows: Callable[[], Iterable[Mapping[str, Any]]]) -> None:
        """Log the epochs after the last one that W&B has. Offline, there is no telling which that is."""

        def log_missing() -> None:
            summary = dict(self._run.summary)
            for step, row in enumerate(rows()):
                # An upload that was cut may have left an epoch in the summary, and not in the history.
                if row["epoch"] > summary.get("epoch", -1) or step > summary.get("_step", -1):
                    self._run.log(dict(row))

        if self._run is not None and not self._run.offline:
            self._attempt(log_missing, uploads=True)

    def log_summary(self, values: Mapping[str, Any]) -> None:
        self.summary |= values
        self._attempt(lambda: self._run.summary.update(dict(values)))

    def log_results(self, folder: RunFolder) -> None:
        """The figures, curves, tables and sample images of a run whose files are saved."""
        if self._run is None:
            return
        with self.noting_errors():
            from lit_crdp.report.wandb_media import log_media, media_of, summary_values

            # `wandb sync` keeps only the summary of the newest offline log.
            last_epoch = _epochs(folder)[-1:] if self._run.offline else []
            self.log_summary(dict(*last_epoch) | summary_values(folder))
            saved = filter(Path.exists, (folder.best_checkpoint, folder.last_checkpoint))
            checkpoint = next(saved, None) if self._settings.upload_checkpoint else None
            upload = partial(log_media, self._run, media_of(folder), checkpoint)
            self._attempt(upload, uploads=True)
            self.has_results = True

    def finish(self, failed: bool) -> None:
        """It waits for no slow upload: `log_results` has done that, unless it was interrupted."""
        self._attempt(lambda: self._run.finish(exit_code=int(failed)))

    def _attempt(self, call: Callable[[], None], uploads: bool = False) -> None:
        if self._run is None:
            return
        with self.noting_errors():
            if self._run.offline:
                call()
            elif uploads:
                while_uploading(self._settings.timeout, call, wandb_client.ping)
            else:
                within(self._settings.seconds_to_close + 1, call)

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.missed = self.missed or wandb_client.reason(error)


@contextmanager
def tracked(
    settings: Tracking,
    directory: Path,
    config: Mapping[str, Any],
    name: str | None = None,
    group: str | None = None,
    *,
    must_be_online: bool = False,
) -> Iterator[Tracker]:
    """One W&B run, whose files lie in `directory`. Leaving by an exception marks it as failed.

    With a `group`, it is a trial of a sweep. Otherwise `directory` is a run folder.
    """
    settings, folder = settings.in_force(), RunFolder(directory)
    about: dict[str, Any] = {"config": dict(config), "name": name or folder.name, "group": group}
    command = shlex.join(["lit-crdp", "sync", str(folder.path.parent.parent if group else folder.path)])
    start = partial(_start, settings, folder.path, about)
    run = start("online") if must_be_online else _start_somehow(settings, start, command)
    tracker, failed = Tracker(settings, run), True
    try:
        tracker.catch_up(partial(_epochs, folder))
        yield tracker
        failed = False
    finally:
        tracker.finish(failed)
        if run is not None:
            with tracker.noting_errors():
                _note_what_was_logged(tracker, folder.path, about | {"failed": failed})
        if tracker.missed and not must_be_online:
            if not (group or run.offline):  # or `evaluate` would wait again for its next scale
                _unreachable[wandb_client.host()] = tracker.missed
            _warn_once(f"W&B missed part of this run ({tracker.missed}). To upload the rest: {command}")


def _epochs(folder: RunFolder) -> list[dict[str, Any]]:
    return [row.dropna().to_dict() for _, row in folder.metrics.astype(object).iterrows()]


def content_of(directory: Path) -> str:
    """A fingerprint of what a folder has for W&B. Its record keeps the one that was last logged whole."""
    if (directory / TRIAL_LOG).exists():
        return fingerprint(read_json(directory / TRIAL_LOG))
    from lit_crdp.report.wandb_media import summary_values

    folder = RunFolder(directory)
    results = [summary_values(one) for one in (folder, *folder.other_scales)]
    checkpoint = folder.config["wandb"]["upload_checkpoint"]
    return fingerprint({"epochs": len(folder.metrics), "results": results, "checkpoint": checkpoint})


def _note_what_was_logged(tracker: Tracker, directory: Path, about: dict[str, Any]) -> None:
    if about["group"] and not (directory / TRIAL_LOG).exists():
        logged = json.dumps(about | {"epochs": tracker.epochs, "summary": tracker.summary}, default=str)
        write_json(directory / TRIAL_LOG, json.loads(logged, parse_constant=lambda _: None))
    if tracker.missed or not (tracker.has_results or about["group"]):
        return
    record = read_json(directory / RUN_RECORD)
    write_json(directory / RUN_RECORD, record | {"logged": content_of(directory)})
    if record["mode"] == "online":  # `wandb sync` would add their epochs a second time
        for offline_log in directory.glob("*wandb/offline-run-*/*.wandb"):
            offline_log.with_suffix(".wandb.synced").touch()


def _start_somehow(settings: Tracking, start: Callable[[str], Any], command: str) -> Any:
    """The W&B run, online if that is wanted and works, else offline, else None."""
    if settings.mode == "disabled":
        return None
    # A sweep waits for a dead server once, not for each trial.
    cause = _unreachable.get(wandb_client.host()) if settings.mode == "online" else settings._offline_cause
    if settings.mode == "online" and cause is None:
        try:
            return start("online")
        except Exception as error:
            cause = _unreachable[wandb_client.host()] = wandb_client.reason(error)
    try:
        run = start("offline")
    except Exception as error:
        _warn_once(f"Nothing is logged to W&B ({wandb_client.reason(error)}).")
        return None
    if cause:
        _warn_once(f"W&B is offline ({cause}). To upload later: {command}")
    return run


def _start(settings: Tracking, directory: Path, about: dict[str, Any], mode: str) -> Any:
    """Continue the folder's W&B run, or begin one if it has none or that was deleted."""
    directory.mkdir(parents=True, exist_ok=True)  # else W&B would write to a temporary folder
    path = directory / RUN_RECORD
    record = read_json(path) if path.exists() else {}
    place: dict[str, Any] = {"mode": mode, "project": settings.project, "entity": settings.entity}
    start = partial(
        wandb_client.start_run, settings.timeout, settings.seconds_to_close, dir=directory, **place
    )
    is_there = mode == "online" and place.items() <= record.items()
    kept: dict[str, Any] = {"name": None} if is_there else {}  # it may have been renamed in W&B
    try:
        run = start(id=record.get("id") or secrets.token_hex(6), **about | kept)
    except Exception as error:
        if not wandb_client.refuses_deleted_run(error):
            raise
        run = start(id=secrets.token_hex(6), **about)
        log.warning("The run %s was deleted in W&B. Its new id is %s.", record["id"], run.id)
    run.define_metric("train_*", step_metric="epoch")
    run.define_metric("val_*", step_metric="epoch")
    login = wandb_client.require_login() if settings.mode == "online" else record.get("login")
    write_json(path, place | {"id": run.id, "entity": run.entity or None, "login": login})
    return run


def _login_problem() -> str | None:
    try:
        wandb_client.require_login()
    except Exception as error:
        return wandb_client.reason(error)
    return None


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
