"""Three ranks on three nodes, started as torchrun would."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import pytest

from lit_crdp.cli import main
from lit_crdp.cluster.launch import Launch
from tests.cluster.slurm import free_ports
from tests.tiny import ROOT
from tests.waiting import wait_for


class Job:
    def __init__(self):
        (self.port,), self.processes = free_ports(1), {}

    def start(self, play, ranks=(0, 1, 2), **more):
        for rank in ranks:
            place = {
                "RANK": rank,
                "WORLD_SIZE": 3,
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": self.port,
                **more,
            }
            self.processes[rank] = subprocess.Popen(
                [sys.executable, "-m", "tests.cluster.plays", play],
                env=os.environ | {name: str(value) for name, value in place.items()},
                cwd=ROOT,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
        return self

    def endings(self):
        ordered = [process for _, process in sorted(self.processes.items())]
        return [(one.communicate(timeout=120)[0].strip(), one.returncode) for one in ordered]

    def is_open_to(self, greeting):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)) as stranger:
            stranger.sendall(greeting)
            return True


@pytest.fixture
def job():
    yield (job := Job())
    for process in job.processes.values():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_ranks_meet_in_any_order_and_pass_over_strangers(job):
    job.start("gathering", [2, 0])
    for greeting in (b"GET / HTTP/1.1\r\n", b'["another job", 3, 1]\n', b"7\n"):
        wait_for(lambda greeting=greeting: job.is_open_to(greeting))
    assert job.start("gathering", [1]).endings() == [("[0, 1, 4] rank 0", 0)] * 3


@pytest.mark.parametrize(
    ("play", "message", "status"),
    [
        ("refusal", f"Error on rank 2 ({socket.gethostname()}): No such file here.", 2),
        ("refusal_before_a_shutdown_that_hangs", "", -signal.SIGALRM),
        ("early_exit", "SystemExit", 1),
        ("signal_to_a_stuck_rank", "Stopped.", 128 + signal.SIGUSR1),
        ("other_settings", "Ranks 0 and 2 differ in their settings.", 2),
        ("other_commands", "Error: Rank 1 came to certify, and rank 0 to fit.", 2),
        ("pool_of_the_user", "", 0),
    ],
)
def test_all_end_alike(job, play, message, status):
    assert [(message in said, ended) for said, ended in job.start(play).endings()] == [(True, status)] * 3


def test_a_rank_that_is_killed_is_named(job):
    first, killed, last = job.start("killed").endings()
    assert first == last and first[0].startswith("Error: Rank 1 is gone") and (first[1], killed[1]) == (1, -9)


def test_a_rank_that_never_comes_is_named(job):
    ((said, status),) = job.start("gathering", [0], PATIENCE=0.2).endings()
    assert said.startswith("Error: Rank 1 did not arrive") and status == 1


STEP = {
    "JOB_ID": 7,
    "STEP_ID": 0,
    "PROCID": 5,
    "LOCALID": 1,
    "NTASKS": 8,
    "STEP_NUM_TASKS": 8,
    "STEP_NUM_NODES": 2,
}


@pytest.fixture
def in_slurm(monkeypatch):
    def launch(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))
        return Launch.of_this_process()

    return launch


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("gpu[03-05,09],cpu1", "gpu03"), ("a7,b[1-2]", "a7"), ("r[2-3]n[08,11]", "r2n08"), ("solo", "solo")],
)
def test_under_srun_they_meet_on_the_first_node(in_slurm, nodes, first):
    launch = in_slurm(**STEP, STEP_NODELIST=nodes)
    assert (launch.address, launch.rank, launch.layout) == (first, 5, {"devices": 4, "num_nodes": 2})
    assert in_slurm(STEP_ID=1).port != launch.port


def test_a_batch_script_and_a_terminal_are_alone_but_not_the_steps_that_they_start(in_slurm, monkeypatch):
    assert in_slurm(JOB_ID=7, NTASKS=8, PROCID=0).size == 1
    monkeypatch.setattr(os, "isatty", lambda stream: True)
    assert in_slurm(**STEP, STEP_NODELIST="a", PTY_PORT=1).size == 1
    monkeypatch.setattr(os, "isatty", lambda stream: False)
    assert in_slurm().size == 8
    assert in_slurm(NTASKS=1).size == 1  # a batch script that was submitted in that terminal


@pytest.mark.parametrize("platform", ["win32", "freebsd14"])
def test_another_operating_system_is_told_so(monkeypatch, capsys, platform):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        assert main(["fit", "--config", "mnist-quick"]) == 2
    assert f"runs on Linux and macOS, not {platform}" in capsys.readouterr().err
