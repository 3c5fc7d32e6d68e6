"""Interrupt two-node jobs of a real SLURM at random moments, and compare with jobs that were left alone.

Then time how long an error or a killed rank takes to end the job.
"""

import argparse
import itertools
import os
import random
import shutil
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests import tiny
from tests.cluster.commands import ONE_TASK_A_NODE, attack, certify, fit, rows
from tests.cluster.slurm import Slurm
from tests.waiting import wait_for

FAULTS = {
    "scancel": ["scancel", "{}"],
    "time limit": ["scontrol", "update", "jobid={}", "endtime=now+2"],
    "SIGUSR1": ["scancel", "--signal=USR1", "{}"],
    "requeue": ["scontrol", "requeue", "{}"],
}
COMMANDS = {
    "fit": lambda run: fit(run, "--selection.patience=null", epochs=80),
    "certify": lambda run: certify(run, "--images=1000", "--samples=2000", "--stop_early=false"),
    "attack": lambda run: attack(run, "--images=1000", "--steps=400", "--draws=1"),
}
DAWDLING = {"fit": 0.03, "certify": 0.4, "attack": 0.06}  # seconds in each pass, so that no job ends first
LATEST_MOMENT = 30  # seconds after the job's start, of which imports take the first few
# With the script's own warning, the time limit itself would never be reached.
NO_WARNING = "--signal=CONT@1"


class Campaign:
    def __init__(self, slurm, scratch):
        self.slurm, self.scratch, self.run = slurm, scratch, scratch / "run"
        self.expected = {}
        for name in COMMANDS:
            self.finish(self.begin(name))
            self.expected[name] = self.results()
            if name == "fit":
                shutil.copytree(self.run, scratch / "trained")

    def begin(self, name, *options):
        shutil.rmtree(self.run, ignore_errors=True)
        (self.scratch / "log").unlink(missing_ok=True)
        if name != "fit":
            shutil.copytree(self.scratch / "trained", self.run)
        return self.submit(name, *options)

    def submit(self, name, *options):
        words = COMMANDS[name](self.run)
        return self.slurm.submit("job.sbatch", [*ONE_TASK_A_NODE, *options], words, self.scratch / "log")

    def finish(self, job):
        wait_for(self.slurm.is_idle)
        assert self.slurm.job(job)["JobState"] == "COMPLETED", (self.scratch / "log").read_text()

    def results(self):
        return rows(self.run), tiny.weights(self.run).numpy().tobytes()

    def saved_work(self):
        """Groups of images, and the epochs that the log has announced."""
        log = (self.scratch / "log").read_text().splitlines()
        epochs = [line.split()[1] for line in log if line.startswith("Epoch")]
        return set(self.run.glob("evaluations/*/groups/*.csv")), epochs

    def seconds_until_gone(self):
        """Of all the job's processes, srun included. Those that take long are named."""
        started = time.monotonic()
        with suppress(AssertionError):
            wait_for(lambda: not self.slurm.processes(), seconds=10)
        for process in self.slurm.processes():
            with suppress(psutil.Error):
                print("Still there after 10 s:", *psutil.Process(process).cmdline()[:2])
        wait_for(lambda: not self.slurm.processes())
        return time.monotonic() - started

    def interrupt(self, name, fault, moment):
        (self.scratch / "dawdle").write_text(str(DAWDLING[name]))
        job = self.begin(name, *[NO_WARNING] * (fault == "time limit"))
        wait_for(lambda: self.slurm.processes("n2"))
        time.sleep(moment)
        self.slurm.call(*(word.format(job) for word in FAULTS[fault]))
        if fault == "time limit":  # the controller looks twice a minute
            wait_for(lambda: self.slurm.job(job)["JobState"] != "RUNNING")
        groups, epochs = self.saved_work()
        seconds = self.seconds_until_gone()
        was_cut = len(rows(self.run)) < len(self.expected[name][0])
        is_kept = groups <= self.saved_work()[0]
        (self.scratch / "dawdle").unlink()
        if fault in ("scancel", "time limit"):
            wait_for(self.slurm.is_idle)
            job = self.submit(name)
        self.finish(job)
        announced = self.saved_work()[1]
        is_same = is_kept and len(set(announced)) == len(announced) and self.results() == self.expected[name]
        verdict = "same" if was_cut and is_same else "DIFFERENT" if was_cut else "NOT CUT"
        saved = f"{len(epochs)} epochs and {len(groups)} groups saved"
        print(
            f"{name:8}{fault:11} after {moment:4.1f} s, {saved}: gone in {seconds:4.1f} s, {verdict}",
            flush=True,
        )
        return verdict == "same", seconds

    def fail(self, name, how):
        (self.scratch / "dawdle").write_text(str(DAWDLING[name]))
        job = self.begin(name)
        wait_for(lambda: (self.scratch / "log").exists() and any(self.saved_work()))
        if how == "error":
            (self.scratch / "fail").touch()
        else:
            os.kill(max(self.slurm.processes(how)), signal.SIGKILL)
        seconds = self.seconds_until_gone()
        wait_for(self.slurm.is_idle)
        (self.scratch / "fail").unlink(missing_ok=True)
        cause = next(
            line for line in (self.scratch / "log").read_text().splitlines() if line.startswith("Error")
        )
        print(
            f"{name:8}{how:6} gone in {seconds:4.1f} s, {self.slurm.job(job)['JobState']}. {cause}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--interruptions", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    total, moments = arguments.interruptions, random.Random(arguments.seed)
    with tempfile.TemporaryDirectory() as folder, Slurm(Path(folder)) as slurm:
        (scratch := Path(folder, "work")).mkdir()
        os.environ |= {"ORDERS": str(scratch), "OMP_NUM_THREADS": "1"}
        campaign = Campaign(slurm, scratch)
        cases = itertools.islice(zip(itertools.cycle(COMMANDS), itertools.cycle(FAULTS)), total)
        found = [campaign.interrupt(*case, moments.uniform(0, LATEST_MOMENT)) for case in cases]
        slowest = max((seconds for _, seconds in found), default=0)
        print(f"{sum(same for same, _ in found)} of {total} resumed to the same tables and weights.")
        print(f"The slowest job was gone in {slowest:.1f} s.")
        for case in (("fit", "error"), ("fit", "n1"), ("fit", "n2"), ("certify", "n1"), ("certify", "n2")):
            campaign.fail(*case)
