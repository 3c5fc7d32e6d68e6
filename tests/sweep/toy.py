"""Trials that cost nothing and need no torch, for real worker processes."""

import errno
import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from lit_crdp.errors import Collapsed
from lit_crdp.sweep.outcome import recorded
from lit_crdp.sweep.plan import Budget, Objective, Plan
from lit_crdp.sweep.space import Parameter


def toy_plan(**changes):
    """A grid of 24 cells."""
    parameters = [Parameter("x", low=0, high=5, integer=True), Parameter("y", [0.1, 0.2, 0.3, 0.4])]
    fields = {"name": "toy", "base": {}, "parameters": parameters, "objectives": [Objective("accuracy")]}
    return Plan(**{**fields, "sampler": "grid", **changes})


def random_plan(trials, **changes):
    parameters = [Parameter("x", low=0.0, high=1.0)]
    return toy_plan(**{"parameters": parameters, "sampler": "random", "budget": Budget(trials), **changes})


@dataclass
class Toy:
    """Writes a line when a trial starts and when it ends. Trials from number `hold` on wait for `let_go`."""

    folder: Path
    hold: int = 10**6
    broken: bool = False

    def prepare(self):
        if self.broken:
            raise RuntimeError("no driver")

    def run(self, number, point, carry_on):
        self._note("start", number, point)
        while number >= self.hold and not (self.folder / "go").exists():
            time.sleep(0.1)
        with recorded() as outcome:
            outcome.scores.append([self._score(point)])
        self._note("end", number, point)
        return outcome

    def _score(self, point):
        match point.get("fate"):
            case "memory":
                bytearray(2**60)
            case "collapse":
                raise Collapsed("Every image gets the answer 1.")
            case "infinite":
                return float("inf")
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "full" if not (self.folder / "go").exists():
                raise OSError(errno.ENOSPC, "No space left on device")
        return point.get("x", 0) + point.get("y", 0)

    def _note(self, event, number, point):
        seen = {"pid": os.getpid(), "device": os.environ.get("CUDA_VISIBLE_DEVICES")}
        with (self.folder / "events").open("a") as file:
            file.write(json.dumps({"event": event, "number": number, "point": point, **seen}) + "\n")

    def events(self, event):
        path = self.folder / "events"
        lines = path.read_text().splitlines() if path.exists() else []
        return [entry for entry in map(json.loads, lines) if entry["event"] == event]

    def held(self):
        return [entry for entry in self.events("start") if entry["number"] >= self.hold]

    def let_go(self):
        (self.folder / "go").touch()


def launch(folder, hold, workers):
    from lit_crdp.cluster import supervise
    from lit_crdp.runs import SweepFolder
    from lit_crdp.sweep.search import search

    toy, sweep = Toy(Path(folder), int(hold)), SweepFolder(Path(folder, "sweep"))
    return supervise([], lambda: search(toy_plan(), sweep, toy, [{}] * int(workers)), print)
