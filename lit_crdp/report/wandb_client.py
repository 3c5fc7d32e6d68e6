"""The W&B client, set up to upload nothing private and to wait for a bounded time. Imported on first use."""

import os
import sys
from typing import Any
from unittest.mock import patch
from weakref import WeakKeyDictionary

from lit_crdp.errors import UserError
from lit_crdp.runs import fingerprint

PROJECT = "lit-crdp"
RUN_RECORD = "wandb.json"
UPLOADING_MODES = ("online", "run", "shared")
_first_modes: WeakKeyDictionary[Any, str] = WeakKeyDictionary()  # of the sessions that this module set up


def reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or "no answer in time"


def refuses_deleted_run(error: Exception) -> bool:
    """W&B never takes the id of a deleted run again, and tells so only in words."""
    return "previously created and deleted" in str(error)


def _client() -> Any:
    # The only switch for the client's crash reports, which it sends even from an offline run.
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    os.environ.setdefault("WANDB_DOCKER", "lit-crdp")  # or it would ask a Kubernetes cluster for its image
    import wandb

    if _session() is None:
        session = wandb.setup()
        _first_modes[session] = session.settings.mode
    return wandb


def _session() -> Any:
    """The client's state, if it has read its settings in this process. Its public getters would read them."""
    session = getattr(sys.modules.get("wandb.sdk.wandb_setup"), "_singleton", None)
    return session if getattr(session, "_settings", None) else None


def mode_set_by_program() -> str | None:
    """The mode, if the calling program has set the client up not to upload. This imports nothing."""
    session = _session()
    if session is None or session.settings.mode in (*UPLOADING_MODES, _first_modes.get(session)):
        return None
    return session.settings.mode


def host() -> str:
    return _client().setup().settings.base_url


def ping() -> object:
    """One or two small requests."""
    return _client().Api().default_entity


def require_login() -> str:
    """Look for credentials without a prompt or a request. Returns 32 bits that tell them from others."""
    server = host()
    from wandb.sdk.lib.wbauth import authenticate_session

    login = authenticate_session(host=server, source="lit_crdp", prompt=False, update_session=False)
    if not login:
        raise UserError("not logged in: run `wandb login`")
    return fingerprint({server: [str(getattr(login, name, "")) for name in ("api_key", "path")]})


def start_run(timeout: float, finish_timeout: float, mode: str, **options: Any) -> Any:
    """A new W&B run. Its mode is passed, since setting it in the environment would change later runs too."""
    wandb = _client()
    settings = wandb.Settings(
        init_timeout=timeout,
        finish_timeout=finish_timeout,
        finish_timeout_raises=True,
        x_transaction_log_flush_interval=1,  # SLURM may end the client at any moment
        x_file_stream_transmit_interval=5,  # so that the figures arrive even if the files are stuck
        silent=True,
        # The command line, the console and the host's name may hold passwords or give away a cluster.
        console="off",
        host="lit-crdp",
        program="lit_crdp",
        disable_git=True,
        save_code=False,
        x_save_requirements=False,
        x_disable_meta=True,
        x_disable_machine_info=True,
        # System statistics ask a cloud metadata address which machine this is.
        x_disable_stats=True,
        x_stats_coreweave_metadata_base_url="http://127.0.0.1:9",
    )
    # No setting stops the client from adding ./config-defaults.yaml to the config that it uploads.
    with patch.object(wandb.Config, "_load_defaults", create=True):
        return wandb.init(mode=mode, reinit="create_new", resume="allow", settings=settings, **options)


def flat_key(key: str) -> str:
    """W&B reads a dot as a step into a nested value."""
    return key.replace(".", "_")
