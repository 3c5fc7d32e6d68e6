"""Settings whose defaults depend on the machine or the weights, settled so that config.yaml records them."""

import logging
from copy import deepcopy
from dataclasses import asdict
from types import SimpleNamespace
from typing import Any

from lit_crdp.experiment.config import Config, Setup, identity
from lit_crdp.experiment.inputs import given_share, starting_tensors
from lit_crdp.experiment.trainers import FIXED, default_precision
from lit_crdp.runs import RunFolder

log = logging.getLogger(__name__)


def is_left_open(key: str, value: Any) -> bool:
    """Whether a run may have any value for this setting, and still be the one that was asked for."""
    is_settled_later = value is None and key in ("model.noise.clamp", "trainer.precision")
    return is_settled_later or key.removeprefix("trainer.") in FIXED


def in_force(config: Config, setup: Setup, folder: RunFolder) -> Config:
    """`config` with its nulls settled. A folder that has a config keeps the precision that it began with."""
    config = with_clamp(config, setup, folder)
    trainer, stored = config["trainer"], identity(folder.config) if folder.config_path.exists() else {}
    if trainer["precision"] is None:
        trainer["precision"] = stored["trainer.precision"] if stored else default_precision(setup.trainer)
    for name in (name for name, value in FIXED.items() if trainer[name] not in (value, None)):
        log.warning("trainer.%s stays %s: the package does that work.", name, str(FIXED[name]).lower())
    return config | {"trainer": trainer | FIXED, "wandb": asdict(setup.tracking.in_force())}


def with_clamp(config: Config, setup: Setup, folder: RunFolder) -> Config:
    """The defense knows of weights that the config names, but a network may also load its own."""
    config, defense = deepcopy(config), setup.defense
    noise = config["model"]["init_args"].get("noise")
    # The first release left it null, for the defense to decide.
    is_left_null = folder.config_path.exists() and identity(folder.config).get("model.noise.clamp") is None
    if noise and noise["clamp"] is None and not is_left_null:
        noise["clamp"] = bool(defense.noise and defense.noise.clamp)
        if noise["clamp"]:
            known = SimpleNamespace(**folder.training) if folder.trained else setup.data
            tensors = starting_tensors(setup, known.input_shape, len(known.class_names))
            noise["clamp"] = given_share(defense.classifier, tensors) < 0.5
    return config
