"""A copy of each run in Weights & Biases. The run folder is the record, so nothing here may stop a run."""

import logging
import os
import secrets
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from lit_crdp.errors import UserError, check_choice, check_number
from lit_crdp.report import wandb_client
from lit_crdp.report.wandb_client import RUN_RECORD
from lit_crdp.runs import RunFolder, read_json, write_json

log = logging.getLogger(__name__)
MODES = ("auto", "online", "offline", "disabled")
_unreachable: dict[str, str] = {}


@dataclass
class Tracking:
    """Where a run is logged in Weights & Biases.

    Args:
        project: The W&B project.
        entity: The team or user that owns the project; by default, your default entity.
        mode: online, offline, disabled, or auto: WANDB_MODE if it is set, else online if you are logged in.
        upload_checkpoint: Also log the best checkpoint as an artifact.
        timeout: Seconds to wait for W&B when the run starts, and again when it ends.
    """

    project: str = wandb_client.PROJECT
    entity: str | None = None
    mode: str = "auto"
    upload_checkpoint: bool = False
    timeout: float = 8.0

    def __post_init__(self) -> None:
        self.mode = check_choice("wandb.mode", self.mode, MODES)
        check_number("wandb.timeout", self.timeout, above=0)
        if not 0 < len(self.project) <= 128 or set(self.project) & set("/\\#?%:"):
            raise UserError("wandb.project must have 1 to 128 characters, and none of / \\ # ? % :")


class Tracker:
    """Logs to one W&B run, or to none if W&B is disabled or could not start."""

    def __init__(self, settings: Tracking, run: Any = None) -> None:
        self._settings, self._run = settings, run

    def log_epoch(self, row: Mapping[str, Any]) -> None:
        """One row of metrics.csv."""
        self._attempt(lambda: self._run.log(dict(row)))

    def log_summary(self, values: Mapping[str, Any]) -> None:
        self._attempt(lambda: self._run.summary.update(dict(values)))

    def log_results(self, folder: RunFolder) -> None:
        """The summary, curves, tables and sample images of a run whose files are saved."""

        def log_all() -> None:
            from lit_crdp.report.wandb_media import log_run

            log_run(self._run, folder, self._settings.upload_checkpoint)

        self._attempt(log_all)

    def finish(self, failed: bool) -> None:
        self._attempt(lambda: self._run.finish(exit_code=int(failed)))

    def _attempt(self, call: Callable[[], None]) -> None:
        if self._run is None:
            return
        try:
            if self._run.offline:
                call()
            else:
                wandb_client.within(self._settings.timeout + 1, call)
        except Exception as error:
            log.warning(
                "W&B missed part of this run (%s), but its folder is whole. "
                "To upload more: wandb sync --include-online %s",
                wandb_client.reason(error),
                shlex.quote(str(Path(self._run.dir).parent)),
            )


@contextmanager
def tracked(
    settings: Tracking,
    directory: Path,
    config: Mapping[str, Any],
    name: str | None = None,
    group: str | None = None,
) -> Iterator[Tracker]:
    """One W&B run, whose files lie in `directory`. Leaving by an exception marks it as failed."""
    tracker = Tracker(settings, _start(settings, Path(directory), config, name, group))
    failed = True
    try:
        yield tracker
        failed = False
    finally:
        tracker.finish(failed)


def _start(
    settings: Tracking, directory: Path, config: Mapping[str, Any], name: str | None, group: str | None
) -> Any:
    """The W&B run, online if that is wanted and works, else offline, else None."""
    mode = os.environ.get("WANDB_MODE", "auto") if settings.mode == "auto" else settings.mode
    if mode == "disabled":
        return None
    directory.mkdir(parents=True, exist_ok=True)  # else W&B would write to a temporary folder

    def start(mode: str) -> Any:
        record = directory / RUN_RECORD
        run = wandb_client.start_run(
            settings.timeout,
            # A resumed run continues its W&B run.
            id=read_json(record)["id"] if record.exists() else secrets.token_hex(6),
            mode=mode,
            dir=directory,
            project=settings.project,
            entity=settings.entity,
            name=name or directory.resolve().name,
            group=group,
            config=dict(config),
        )
        run.define_metric("train_*", step_metric="epoch")
        run.define_metric("val_*", step_metric="epoch")
        place = {"id": run.id, "project": run.project, "entity": run.entity or None, "mode": mode}
        if record.exists() and not place.items() <= read_json(record).items():
            place["mode"] = "partial"  # earlier epochs went elsewhere, so a live panel would lack them
        write_json(record, place)
        return run

    cause = _obstacle() if mode != "offline" else None
    if mode != "offline" and cause is None:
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
        # The runs of a group lie side by side, and share one message.
        folders = shlex.quote(str(directory.parent)) + "/*" if group else shlex.quote(str(directory))
        _warn_once(f"W&B is offline ({cause}). To upload later: wandb sync {folders}/wandb/offline-run-*")
    return run


def _obstacle() -> str | None:
    """Why it is no use to try an online run. A sweep waits for a dead server once, not for each trial."""
    try:
        wandb_client.require_login()
    except Exception as error:
        return wandb_client.reason(error)
    return _unreachable.get(wandb_client.host())


@cache
def _warn_once(message: str) -> None:
    log.warning(message)
