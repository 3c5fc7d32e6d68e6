"""Upload runs and sweeps to Weights & Biases: offline ones, and those that it lacks a part of."""

from argparse import ArgumentParser, Namespace
from typing import Any

from lit_crdp.imports import importing


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", metavar="FOLDER", nargs="+", help="a run, a sweep or a folder of them")
    add("--project", help="default: the one that each run was logged to")
    add("--entity", help="default: the one that each run was logged to, or your own")
    add("--again", action="store_true", help="also those that were uploaded whole, and perhaps deleted since")


def run(arguments: Namespace) -> list[dict[str, Any]]:
    with importing():
        from lit_crdp.experiment.sync import sync

    outcomes = []
    for outcome in sync(arguments.paths, arguments.project, arguments.entity, arguments.again):
        print(": ".join(filter(None, outcome.values())), flush=True)
        outcomes.append(outcome)
    return outcomes
