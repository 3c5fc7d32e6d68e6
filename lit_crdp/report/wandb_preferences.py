"""What the user has told W&B itself, read anew each time. Its client reads this once for each process."""

import os
from configparser import ConfigParser
from configparser import Error as DamagedFile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from lit_crdp.errors import UserError
from lit_crdp.report import wandb_client

_NO = ("", "0", "false", "no", "off")


@dataclass(frozen=True)
class Preferences:
    """`mode` is online, offline or disabled, and `origin` says where it was set."""

    mode: str
    origin: str
    project: str | None
    entity: str | None

    @property
    def why_off(self) -> str:
        return f"W&B is set to {self.mode} by {self.origin}"


def preferences() -> Preferences:
    """Later sources win, as in W&B: the global file, the folder's file, variables, then `wandb.setup`."""
    sources = {str(path): _read(path) for path in _settings_files()}
    for name in ("mode", "project", "entity"):
        sources[f"WANDB_{name.upper()}"] = {name: os.environ.get(f"WANDB_{name.upper()}", "")}
    sources["wandb.setup()"] = {"mode": wandb_client.mode_set_by_program() or ""}
    if os.environ.get("WANDB_DISABLED", "").strip().lower() not in _NO:
        sources["WANDB_DISABLED"] = {"mode": "disabled"}
    values = {name: value.strip() for source in sources.values() for name, value in source.items() if value}
    origin = next((origin for origin in reversed(sources) if sources[origin].get("mode")), "default")
    mode = values.get("mode", "online").lower()
    if mode != "disabled":  # dryrun, or a misspelling, is offline
        mode = "online" if mode in wandb_client.UPLOADING_MODES else "offline"
    return Preferences(mode, origin, values.get("project"), values.get("entity"))


def require_online(action: str) -> Preferences:
    """Refuse an upload that the user asked for, if W&B is switched off or has no login."""
    preferred = preferences()
    if preferred.mode != "online":
        raise UserError(f"Cannot {action}: {preferred.why_off}.")
    try:
        wandb_client.require_login()
    except UserError as error:
        raise UserError(f"Cannot {action}: {error}.") from None
    return preferred


def _settings_files() -> list[Path]:
    """`wandb offline` writes under WANDB_DIR if that is set, though the client looks only in this folder."""
    shared = Path(os.environ.get("WANDB_CONFIG_DIR") or "~/.config/wandb").expanduser()
    roots = (Path.cwd(), Path(os.environ.get("WANDB_DIR", "")).expanduser().absolute())
    local = (root / (".wandb" if (root / ".wandb").exists() else "wandb") for root in roots)
    return [folder / "settings" for folder in (shared, *local)]


def _read(path: Path) -> dict[str, str]:
    parser = ConfigParser(interpolation=None, strict=False)
    with suppress(OSError, DamagedFile):  # the lines that could be read still count
        parser.read_string(path.read_text(errors="replace"))
    return dict(parser["default"]) if parser.has_section("default") else {}
