"""A run folder belongs to one config and one set of input files."""

import hashlib
from contextlib import suppress
from pathlib import Path

from lit_crdp.errors import UserError
from lit_crdp.experiment.config import Config, Setup, identity
from lit_crdp.runs import RunFolder, read_json, write_json


def check_same_settings(folder: RunFolder, config: Config) -> None:
    """Settings that only one of the two configs knows come from another release."""
    if folder.config_path.exists():
        stored, asked = identity(folder.config), identity(config)
        for key in (key for key in asked if stored.get(key, asked[key]) != asked[key]):
            raise UserError(
                f"{folder.path} holds a run with {key} = {stored[key]}, not {asked[key]}. "
                "Choose another --run_dir."
            )


def record_inputs(folder: RunFolder, setup: Setup) -> None:
    write_json(folder.inputs_path, _fingerprints(setup))


def check_same_inputs(folder: RunFolder, setup: Setup) -> None:
    """With new images or weights under the old names, the run's result would pass for theirs."""
    stored = read_json(folder.inputs_path)
    for name, fingerprint in _fingerprints(setup).items():
        if stored.get(name, fingerprint) != fingerprint:
            raise UserError(f"The {name} have changed since {folder.path} began. Choose another --run_dir.")


def _fingerprints(setup: Setup) -> dict[str, str]:
    """Of the inputs that are still there: a finished run stands without them."""
    found = {}
    with suppress(UserError):
        found["images"] = setup.data.fingerprint
    if setup.defense.weights is not None:
        with suppress(OSError), Path(setup.defense.weights).open("rb") as file:
            found["weights"] = hashlib.file_digest(file, "sha256").hexdigest()
    return found
