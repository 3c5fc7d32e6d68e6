"""A run folder belongs to one config, one set of input files and one network."""

import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import nn

from lit_crdp.classifiers import networks_of
from lit_crdp.errors import UserError
from lit_crdp.execution import device_of, evaluating
from lit_crdp.experiment.config import Config, Setup, identity
from lit_crdp.runs import RunFolder, read_json, write_json

_ROUNDING = 0.01  # as between devices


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


@torch.no_grad()
def behaviour(classifier: nn.Module, input_shape: Sequence[int]) -> list[list[float]] | None:
    """Each network's logits for one fixed image; None where they vary from call to call."""
    image = torch.arange(math.prod(input_shape)).sin().square().reshape(1, *input_shape)
    with evaluating(classifier):
        once, again = (
            [
                network(image.to(device_of(network, image), copy=True))[0].tolist()
                for network in networks_of(classifier)
            ]
            for _ in range(2)
        )
    return once if once == again and np.isfinite(once).all() else None


def check_same_behaviour(folder: RunFolder, classifier: nn.Module) -> None:
    """Outside code can change while its weights still fit, and the stored results are about the old code."""
    then, now = folder.training["behaviour"], behaviour(classifier, folder.training["input_shape"])
    if then is not None and (
        now is None or np.abs(np.subtract(now, then)).max() > _ROUNDING * np.abs(then).max()
    ):
        raise UserError(
            f"This network does not compute what the one in {folder.path} did. To evaluate it, make "
            f"a new run with --model.weights {folder.best_checkpoint} --trainer.max_epochs 0."
        )
