"""Train a defense, and evaluate it on the test split."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from lit_crdp.cli import options
from lit_crdp.cluster import ranks
from lit_crdp.errors import UserError
from lit_crdp.experiment.reading import PRESETS, read_arguments, shipped
from lit_crdp.imports import importing

_NEVER_CERTIFIED = ("Standard", "Adversarial", "WeightNoise")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--config",
        "-c",
        action="append",
        default=[],
        metavar="FILE_OR_PRESET",
        help=f"a YAML file, or one of: {', '.join(shipped(PRESETS))}",
    )
    parser.add_argument("--run_dir", metavar="DIR", help="default: runs/<config name>-<hash of the settings>")
    parser.add_argument("--print_config", action="store_true", help="print every setting, and stop")
    options.add_fail_under(parser, "certified")
    parser.epilog = (
        "Any setting can be changed by its dotted name, as in --data.root DIR --trainer.max_epochs 3 "
        "--model.attack.radius 8/255. The same command resumes an unfinished run, and "
        "--config RUN/config.yaml --continue_from RUN trains a finished one further."
    )
    parser.set_defaults(overrides=[])


def run(arguments: Namespace) -> dict[str, Any] | None:
    settings = read_arguments([*(f"--config={name}" for name in arguments.config), *arguments.overrides])
    if not settings:
        raise UserError("fit needs a config, as in: fit --config mnist-quick")
    if ranks.size > 1:
        settings = [("config", {"trainer": ranks.launch.layout}), *settings]

    with importing():
        from lit_crdp.experiment.config import resolve_settings
        from lit_crdp.experiment.fit import fit
        from lit_crdp.experiment.hardware import take_devices
        from lit_crdp.experiment.repetition import config_and_folder
        from lit_crdp.experiment.terminal import print_summary
        from lit_crdp.runs import RunFolder, config_text

    if arguments.print_config:
        config = resolve_settings(settings)
        if ranks.is_main:
            print(config_text(config), end="")
        del arguments.fail_under  # there is no result to judge
        return config
    config_name = Path(arguments.config[-1]).stem if arguments.config else "run"
    config, run_dir = config_and_folder(settings, config_name, arguments.run_dir)
    if arguments.fail_under is not None and config["model"]["class_path"] in _NEVER_CERTIFIED:
        raise UserError(
            "This defense has no certified accuracy for --fail_under. Give that option to attack."
        )
    if not RunFolder(run_dir).finished:
        take_devices(config["trainer"])
    if (summary := fit(config, run_dir)) is None:
        return None
    print_summary(summary, f"Run folder: {run_dir}")
    return summary | {"run_dir": str(run_dir)}
