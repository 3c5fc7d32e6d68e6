"""A run's complete config: parsed by LightningCLI, stored as plain data, and turned into objects."""

import inspect
import json
from argparse import ArgumentError
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

from jsonargparse import set_parsing_settings
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lit_crdp.attacks import PGD
from lit_crdp.callbacks import CertificationPlan, Selection
from lit_crdp.data import DATA_MODULES, ImageData
from lit_crdp.defenses import DEFENSES, Augmentation, Defense, Ensemble, Optimization
from lit_crdp.errors import UserError, check_count, suggestion
from lit_crdp.experiment.arguments import leaves, read_arguments, short_key, with_absolute_paths
from lit_crdp.experiment.assembly import absorb_runs
from lit_crdp.experiment.parser_errors import short_error, unknown_setting
from lit_crdp.experiment.tracking import Tracking
from lit_crdp.experiment.trainers import TRAINER_DEFAULTS
from lit_crdp.noise import Noise
from lit_crdp.runs import fingerprint

Config = dict[str, Any]
_CLASSES: dict[str, Sequence[type]] = {"data": DATA_MODULES, "model": DEFENSES}
_WITHOUT_EFFECT_ON_RESULTS = ("wandb.", "trainer.enable_progress_bar", "trainer.enable_model_summary")


class FitCLI(LightningCLI):
    """LightningCLI's parser for a run. It only parses, so that a sweep can use it for every trial."""

    def __init__(self) -> None:
        super().__init__(
            Defense,
            ImageData,
            subclass_mode_model=True,
            subclass_mode_data=True,
            trainer_defaults={"max_epochs": 10, **TRAINER_DEFAULTS},
            seed_everything_default=0,
            parser_kwargs={"prog": "lit-crdp fit", "exit_on_error": False},
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
            run=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(CertificationPlan, "certification")
        parser.add_class_arguments(Selection, "selection")
        parser.add_class_arguments(Tracking, "wandb")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        self.config = parser.parse_object({"seed_everything": False}, defaults=False, _skip_required=True)

    def instantiate_classes(self) -> None:
        pass


@cache
def _parser() -> LightningArgumentParser:
    set_parsing_settings(subclasses_disabled=[PGD])  # plain settings, with no class_path to import
    return FitCLI().parser


@dataclass
class Setup:
    """The objects that a config describes. Making them checks every setting, and loads nothing."""

    seed: int
    data: ImageData
    defense: Defense
    certification: CertificationPlan
    selection: Selection
    tracking: Tracking
    trainer: dict[str, Any]


def resolve(arguments: Sequence[str]) -> Config:
    """The complete, checked config for arguments such as `--config mnist-quick --trainer.max_epochs 3`."""
    return resolve_settings(read_arguments(arguments))


def resolve_settings(settings: Sequence[tuple[str, Any]]) -> Config:
    """The same for (dotted key, value) pairs. The value of the key `config` is a whole config."""
    words = []
    for key, value in settings:
        value = _with_own_classes(value) if key == "config" else value
        if key.removesuffix(".class_path") in _CLASSES:
            section = key.removesuffix(".class_path")
            key, value = section, _with_own_classes({section: value})[section]
        section, *names = short_key(key).split(".")
        if value is None and names and section in _CLASSES:  # as an argument it would become the text "None"
            for name in reversed([section, "init_args", *names]):
                key, value = "config", {name: value}
        words.append(f"--{key}={value if isinstance(value, str) else json.dumps(value, default=str)}")
    with _short_errors():
        config = json.loads(_parser().dump(_parser().parse_args(words), format="json", skip_none=False))
    for section in _CLASSES:
        if config[section] is None:
            raise UserError(f"The config needs a {section} section.")
        config[section]["init_args"] = with_absolute_paths(config[section].get("init_args", {}))
    config = _with_own_classes(config, short=True)
    complete = [f"{short_key(key)}." for key, _ in leaves(config)]
    for key in (short_key(key) for key, _ in settings if key != "config"):
        if not any(known.startswith(f"{key}.") for known in complete):  # the parser accepts abbreviations
            raise unknown_setting(key, _setting_names())
    setup = instantiate(config)
    if isinstance(setup.defense, Ensemble):
        absorb_runs(config, setup.data)
    return config


def instantiate(config: Config) -> Setup:
    with _short_errors():
        made = _parser().instantiate(_parser().parse_object(_with_own_classes(config)))
    check_count("seed_everything", made.seed_everything, at_least=0)
    check_count("trainer.max_epochs", made.trainer.max_epochs, at_least=0)
    trainer = dict(vars(made.trainer))
    return Setup(
        made.seed_everything, made.data, made.model, made.certification, made.selection, made.wandb, trainer
    )


def identity(config: Config) -> dict[str, Any]:
    """The settings that make a run what it is, by dotted key."""
    return {
        short_key(key): value
        for key, value in leaves(config)
        if not key.startswith(_WITHOUT_EFFECT_ON_RESULTS)
    }


def run_name(config_name: str, config: Config) -> str:
    return f"{config_name}-{fingerprint(identity(config))}"


def _with_own_classes(config: Mapping[str, Any], short: bool = False) -> Config:
    """Check the data and model classes against the package's own, because the parser imports before it checks."""
    checked = dict(config)
    for section, classes in _CLASSES.items():
        value = checked.get(section)
        value = {"class_path": value} if isinstance(value, str) else value
        if not isinstance(value, Mapping) or "class_path" not in value:
            continue
        if "class_path" in str(value.get("init_args")):
            raise UserError(
                f"Settings under {section} take no class_path. Name a network as network: my_file.MyNetwork."
            )
        known = {option.__name__.lower(): option for option in classes}
        package, _, name = str(value["class_path"]).rpartition(".")
        if name.lower() not in known or package.split(".")[0] not in ("", "lit_crdp"):
            names = [option.__name__ for option in classes]
            raise UserError(
                f"{section}.class_path must be one of {', '.join(names)}.{suggestion(name, names)}"
            )
        found = known[name.lower()]
        class_path = found.__name__ if short else f"{found.__module__}.{found.__name__}"
        checked[section] = {**value, "class_path": class_path}
    return checked


@contextmanager
def _short_errors() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except (ArgumentError, ValueError, TypeError) as error:
        raise short_error(str(error), _setting_names()) from error


def _setting_names() -> set[str]:
    sections = [Trainer, CertificationPlan, Selection, Tracking, Noise, PGD, Optimization, Augmentation]
    classes = [*sections, Defense, *DEFENSES, ImageData, *DATA_MODULES]
    names = {name for section in classes for name in inspect.signature(section).parameters}
    return (names - {"kwargs"}) | {
        *_CLASSES,
        "seed_everything",
        "trainer",
        "certification",
        "selection",
        "wandb",
    }
