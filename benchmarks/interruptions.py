"""Interrupt commands at random moments, repeat them, and compare with commands that were left alone.

Give it a folder on a small file system of its own, which it fills up for the full-disk cases:

    mount -t tmpfs -o size=200m tmpfs /mnt/small && python -m benchmarks.interruptions /mnt/small
"""

import argparse
import collections
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import yaml

import lit_crdp.experiment.fit  # noqa: F401  (loaded before forking, so that interruptions fall in the work)
from lit_crdp.cli import main
from lit_crdp.runs import read_table
from tests import tiny

FAULTS = {"kill -9": signal.SIGKILL, "SIGTERM": signal.SIGTERM, "Ctrl-C": signal.SIGINT, "full disk": None}
STATUSES = {"kill -9": -9, "SIGTERM": 143, "Ctrl-C": 130, "full disk": 1}
SHARES = {"fit": 0.35, "certify": 0.25, "attack": 0.25, "sweep": 0.15}


def commands(scratch):
    settings = {key: value for key, value in tiny.SETTINGS.items() if key != "config"}
    sweep = {
        "base": "mnist-quick",
        "settings": settings,
        "parameters": {"model.noise.scale": [0.25, 0.5], "certification.vote_threshold": [0.5, 0.7]},
        "objectives": [{"metric": "certified_accuracy", "norm": "l2", "radius": 0.25}],
        "sampler": "grid",
    }
    (scratch / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    return {
        "fit": lambda folder: tiny.fit_arguments(folder, trainer__max_epochs=12),
        "certify": lambda folder: tiny.command("certify", folder, "--images", 300, "--stop_early", "false"),
        "attack": lambda folder: tiny.command(
            "attack", folder, "--images", 300, "--attack", "pgd", "--steps", 5, "--samples", 50
        ),
        "sweep": lambda folder: ["sweep", "--config", scratch / "sweep.yaml", "--sweep_dir", folder],
    }


def start(arguments):
    def run():
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(main(arguments))

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    return process


def finish(arguments):
    process = start(arguments)
    process.join()
    return process.exitcode


def results(folder):
    """Every table and every model's weights, without timings."""
    tables = {path.relative_to(folder): read_table(path) for path in folder.rglob("*.csv")}
    found = {name: table.drop(columns="seconds", errors="ignore").to_csv() for name, table in tables.items()}
    runs = [path.parent.parent for path in folder.rglob("best.ckpt")]
    return found | {run.relative_to(folder): tiny.weights(run).numpy().tobytes() for run in runs}


def interrupt(arguments, fault, delay, scratch):
    """The exit status, or None if the command was over first."""
    process = start(arguments)
    process.join(delay)
    if process.is_alive() and FAULTS[fault]:
        os.kill(process.pid, FAULTS[fault])
    elif process.is_alive():
        with suppress(OSError), (scratch / "filler").open("wb", buffering=0) as filler:
            while process.is_alive():
                with suppress(OSError):
                    filler.write(bytes(2**20))
                time.sleep(0 if shutil.disk_usage(scratch).free else 0.01)
    process.join()
    (scratch / "filler").unlink(missing_ok=True)
    return process.exitcode or None


def campaign(scratch, total):
    tally, moments = collections.Counter(), random.Random(0)
    for name, command in commands(scratch).items():

        def fresh(label, name=name):
            folder = scratch / f"{name}-{label}"
            shutil.rmtree(folder, ignore_errors=True)
            return shutil.copytree(scratch / "fit-whole", folder) if name in ("certify", "attack") else folder

        started, whole = time.monotonic(), fresh("whole")
        assert finish(command(whole)) == 0
        seconds, wanted = time.monotonic() - started, round(SHARES[name] * total)
        for fault in itertools.islice(itertools.cycle(FAULTS), wanted):
            while (
                status := interrupt(
                    command(cut := fresh("cut")), fault, moments.uniform(0.05, 1) * seconds, scratch
                )
            ) is None:
                pass
            resumed = finish(command(cut))
            same = status == STATUSES[fault] and resumed == 0 and results(cut) == results(whole)
            tally[same] += 1
            print(
                f"{name:8}{fault:10} status {status:4}, then {resumed}: {'same' if same else 'DIFFERENT'}",
                flush=True,
            )
    print(f"{tally[True]} of {tally.total()} interruptions resumed to the same tables and weights.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--interruptions", type=int, default=50)
    arguments = parser.parse_args()
    if shutil.disk_usage(arguments.scratch).total > 2**30:
        parser.error(f"{arguments.scratch} is on a file system of over 1 GB, which this would fill up")
    campaign(arguments.scratch, arguments.interruptions)
