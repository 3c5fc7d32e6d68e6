"""A trained run, opened from its folder."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from torch import nn

from lit_crdp.analysis.choice import Choice
from lit_crdp.callbacks import GroupedEvaluation, read_checkpoint
from lit_crdp.cluster import ranks
from lit_crdp.data import ImageData, Images
from lit_crdp.errors import UserError, check_count
from lit_crdp.experiment.config import Config, Setup, instantiate
from lit_crdp.experiment.sameness import check_same_network
from lit_crdp.experiment.trainers import evaluating_trainer
from lit_crdp.networks.weights import load_state
from lit_crdp.outside import trusting_only
from lit_crdp.runs import Evaluation, RunFolder, fingerprint, read_json
from lit_crdp.runs.files import PARTIAL

EXAMPLE_IMAGES = 32  # on which a classifier is probed
_READ_WHEN_OPENING = ("seed_everything", "data", "model", "certification")


@dataclass
class Run:
    """A run with its best weights loaded, and the hardware (Trainer arguments) to evaluate it on."""

    folder: RunFolder
    setup: Setup
    hardware: Mapping[str, Any]
    inputs: Mapping[str, Any] = field(default_factory=dict)  # their fingerprints, where it is still to train

    @property
    def classifier(self) -> nn.Module:
        return self.setup.defense.classifier

    @cached_property
    def data(self) -> ImageData:
        """The run's data, read on first use."""
        data = self.setup.data.as_recorded(self.folder.training["data_fingerprint"])
        if data is None:
            raise UserError(
                f"The images in {self.setup.data.origin} are not those of {self.folder.path}, so it may have "
                "trained on test images. If its data has moved, name the new place with --data.root."
            )
        return data

    def images(self, split: str, count: int | None = None) -> Images:
        if count is not None:
            check_count("images", count)
        return self.data.split(split).sample(count)

    def place(self, split: str, images: Images, seed: int | None = None) -> dict[str, Any]:
        """The settings that every evaluation has: which images, and which random streams."""
        seed = self.setup.seed if seed is None else seed
        return {"split": split, "images": len(images), "seed": seed, "device": self.device.type}

    @property
    def device(self) -> torch.device:
        return self._trainer.strategy.root_device

    @property
    def is_main(self) -> bool:
        return ranks.is_main

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The first rank is the folder's only writer. It begins once the others have read what they check."""
        ranks.wait_for_all("the run's lock")
        with ExitStack() as stack:
            if self.is_main:
                stack.enter_context(self.folder.locked())
            if ranks.size > 1:
                self._check_shared()
            yield
        ranks.wait_for_all("the run's last record", self.folder.path)

    def evaluation(self, kind: str, settings: Mapping[str, Any]) -> Evaluation:
        """The folder for these settings, which the first rank makes."""
        ranks.require_same(f"the settings of {kind}", fingerprint(settings))
        made = self.folder.evaluation(kind, settings) if self.is_main else None
        ranks.wait_for_all("an evaluation's folder", self.folder.path)
        return made or self.folder.evaluation(kind, settings)

    def evaluate(self, task: GroupedEvaluation) -> None:
        """Finish the task's evaluation on the run's devices, from wherever it stands."""
        if not task.evaluation.finished:
            task.files = self.data.files(task.evaluation.settings["split"])
            evaluating_trainer(self.hardware, [task]).test(self.setup.defense, [task.groups], verbose=False)

    def _check_shared(self) -> None:
        """With a copy on each node, the first rank would miss the others' work only at the end."""
        sign = self.folder.path / f".{ranks.from_main('the run folder', secrets.token_hex(4))}{PARTIAL}"
        if self.is_main:
            sign.touch()
        ranks.wait_for_all("a sign in the run folder", self.folder.path)
        seen = ranks.gather("the sign in the run folder", sign.exists())
        if self.is_main:
            sign.unlink()
        if not all(seen):
            raise UserError(
                f"Rank {seen.index(False)} does not see the {self.folder.path} of rank 0. "
                "All ranks need one run folder, on a shared file system."
            )

    @cached_property
    def _trainer(self) -> Trainer:
        return evaluating_trainer(self.hardware)


def restore_best(folder: RunFolder, setup: Setup) -> None:
    load_state(setup.defense, read_checkpoint(folder.best_checkpoint)["state_dict"], folder.best_checkpoint)
    setup.defense.eval()


def open_run(
    path: str | Path,
    network: str | nn.Module | None = None,
    hardware: Mapping[str, Any] | None = None,
    data_root: str | None = None,
    trust: bool = False,
) -> Run:
    """Open a trained run. Unless it is trusted, nothing that it holds or names is executed.

    Args:
        network: The run's network, as an import path or a module, if that is code from outside the package.
        hardware: Trainer arguments such as `devices`. By default, the best single device.
        data_root: Where the run's data is now, if it has moved.
        trust: Import whatever its config names.
    """
    folder = RunFolder(path)
    config, training = _stored_config(folder), folder.training
    if data_root is not None:
        config["data"]["init_args"]["root"] = data_root
    refusal = (
        f"{folder.path} uses {{}}.\nIf you trust that code, add --trust, or trust=True in Python. "
        "A network alone can be named with --network, or network=."
    )
    with nullcontext() if trust else trusting_only([network], refusal), torch.random.fork_rng(devices=[]):
        setup = instantiate(config)
        if network is not None:
            setup.defense.use_network(network)
        setup.defense.build(tuple(training["input_shape"]), len(training["class_names"]), pretrained=False)
    restore_best(folder, setup)
    folder.check_whole()
    check_same_network(folder, setup)
    return Run(folder, setup, hardware or {})


def load(path: str | Path, network: str | nn.Module | None = None, *, trust: bool = False) -> nn.Module:
    """The classifier of a run, or one that `analyze` saved in it, on the CPU and in evaluation mode.

    A noisy classifier gives one random draw in each call, which has no certificate. `load_vote` gives the
    vote that the run's figures are about.

    Args:
        network: The run's network, as an import path or a module, if that is its only outside code.
        trust: Import whatever the run's config names.
    """
    if Path(path).is_file():
        run = Path(path).resolve().parent.parent.parent
        return _read_choice(Path(path)).build(load(run, network, trust=trust)).eval()
    return open_run(path, network, trust=trust).classifier


def _read_choice(path: Path) -> Choice:
    try:
        return Choice(**read_json(path)["choice"])
    except (KeyError, TypeError, UserError) as error:
        raise UserError(f"{path} is neither a run folder nor a classifier that analyze saved.") from error


def _stored_config(folder: RunFolder) -> Config:
    """Without the trainer's section, whose callbacks and loggers an evaluation does not need."""
    config = folder.config
    try:
        for section in ("data", "model"):
            config[section] = {key: config[section][key] for key in ("class_path", "init_args")}
        return {key: config[key] for key in _READ_WHEN_OPENING} | {"test_only": config.get("test_only")}
    except (KeyError, TypeError) as error:
        raise UserError(f"{folder.config_path} is not the complete config of a run.") from error
