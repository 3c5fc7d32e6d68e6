"""Real launchers, workers and databases, with toy trials."""

import errno
import itertools
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest

from lit_crdp.errors import RunFailure
from lit_crdp.runs import SweepFolder
from lit_crdp.sweep.database import database_for
from lit_crdp.sweep.devices import worker_environments
from lit_crdp.sweep.plan import Budget
from lit_crdp.sweep.search import joined, search
from lit_crdp.sweep.space import Parameter
from tests.sweep.toy import Toy, toy_plan
from tests.waiting import wait_for

CELLS = sorted(itertools.product(range(6), [0.1, 0.2, 0.3, 0.4]))


@pytest.fixture
def folder(tmp_path):
    return SweepFolder(tmp_path / "sweep")


@pytest.fixture
def launch(tmp_path):
    """Start a launcher of the toy grid, in a process of its own."""
    launchers = []

    def start(toy, workers):
        program = "import sys, tests.sweep.toy as toy; sys.exit(toy.launch(*sys.argv[1:]))"
        command = [sys.executable, "-c", program, str(tmp_path), str(toy.hold), str(workers)]
        with (tmp_path / "launcher.log").open("a") as log:
            launchers.append(subprocess.Popen(command, cwd=Path(__file__).parents[2], stderr=log))
        return launchers[-1]

    yield start
    for launcher in launchers:
        launcher.kill()
        launcher.wait()


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def assert_each_cell_finished_once(folder, toy):
    trials = folder.trials
    assert trials.number.tolist() == list(range(24))
    assert set(trials.state) == {"COMPLETE"}
    assert sorted(zip(trials.x, trials.y, strict=True)) == CELLS
    assert trials.accuracy.tolist() == (trials.x + trials.y).tolist()
    assert sorted((entry["point"]["x"], entry["point"]["y"]) for entry in toy.events("end")) == CELLS
    assert not any(is_alive(entry["pid"]) for entry in toy.events("start"))


def fates(*choices, **changes):
    return toy_plan(parameters=[Parameter("fate", list(choices))], **changes)


def test_eight_workers_of_two_launchers_finish_exactly_the_grid_from_a_cold_start(storage, folder, tmp_path):
    toy, environments = Toy(tmp_path, hold=0), worker_environments(["5", "GPU-7f"], per_gpu=2)
    with ThreadPoolExecutor() as threads:
        launchers = [threads.submit(search, toy_plan(), folder, toy, environments) for _ in range(2)]
        try:
            wait_for(lambda: len(toy.held()) == 8 or any(launcher.done() for launcher in launchers))
        finally:
            toy.let_go()
        assert [len(launcher.result()) for launcher in launchers] == [24, 24]
    assert_each_cell_finished_once(folder, toy)
    assert len(toy.events("start")) == 24
    devices = {entry["pid"]: entry["device"] for entry in toy.events("start")}
    assert Counter(devices.values()) == {"5": 4, "GPU-7f": 4}


def test_a_killed_worker_a_restarted_server_and_a_killed_launcher_lose_nothing(
    storage, folder, tmp_path, launch
):
    toy = Toy(tmp_path, hold=6)
    launcher = launch(toy, workers=8)
    wait_for(lambda: len(toy.held()) == 8)

    victim = toy.held()[0]
    if storage:
        storage.stop()
    os.kill(victim["pid"], signal.SIGKILL)
    if storage:
        storage.start()
    wait_for(lambda: len(toy.held()) == 9)
    assert (toy.held()[-1]["number"], toy.held()[-1]["point"]) == (victim["number"], victim["point"])

    workers = psutil.Process(launcher.pid).children()
    assert len(workers) == 8
    seen = [part for worker in workers for part in [*worker.cmdline(), *worker.environ().values()]]
    launcher.kill()
    wait_for(lambda: not any(is_alive(worker.pid) for worker in workers))

    toy.let_go()
    search(toy_plan(), folder, toy, [{}] * 2)
    assert_each_cell_finished_once(folder, toy)
    assert len(toy.events("start")) == 24 + 1 + 8
    if storage:
        seen += [path.read_text(errors="replace") for path in tmp_path.rglob("*") if path.is_file()]
        for password in (storage.password, quote(storage.password, safe="")):
            assert not any(password in text for text in seen)


def test_workers_keep_their_trials_while_the_server_is_away(postgres, folder, tmp_path, launch):
    toy = Toy(tmp_path, hold=6)
    launcher = launch(toy, workers=2)
    wait_for(lambda: len(toy.held()) == 2)
    postgres.stop()
    try:
        toy.let_go()
        wait_for(lambda: len(toy.events("end")) == 8)
    finally:
        postgres.start()
    assert launcher.wait() == 0
    assert_each_cell_finished_once(folder, toy)
    assert len(toy.events("start")) == 24


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_hands_back_the_running_trials(folder, tmp_path, launch, stop, status):
    toy = Toy(tmp_path, hold=2)
    launcher = launch(toy, workers=1)
    (held,) = wait_for(toy.held)
    launcher.send_signal(stop)
    assert launcher.wait() == status
    assert not is_alive(held["pid"])
    with joined(toy_plan(), folder, database_for(folder.path)) as study:
        assert [trial.state.name for trial in study.trials()] == ["COMPLETE", "COMPLETE", "WAITING"]


def test_a_stored_sweep_resumes_with_a_larger_budget(folder, tmp_path):
    shutil.copytree(Path(__file__).with_name("stored"), folder.path)
    with closing(sqlite3.connect(folder.path / "study.db")) as database:
        database.executescript((folder.path / "study.sql").read_text())
    assert folder.trials.state.tolist() == ["COMPLETE"] * 3
    toy = Toy(tmp_path)
    search(toy_plan(), folder, toy, [{}])
    assert len(toy.events("start")) == 21
    assert sorted(zip(folder.trials.x, folder.trials.y, strict=True)) == CELLS


def test_a_frozen_worker_is_ended_and_its_trial_runs_elsewhere(folder, tmp_path):
    toy = Toy(tmp_path, hold=0)

    def freeze(trials):
        if toy.held() and not (tmp_path / "go").exists():
            os.kill(toy.held()[0]["pid"], signal.SIGSTOP)
            toy.let_go()

    (trial,) = search(fates("fine", heartbeat=1), folder, toy, [{}], freeze)
    assert trial.state.name == "COMPLETE"
    assert not is_alive(toy.held()[0]["pid"])


def test_each_failure_is_alone_and_has_its_reason(folder, tmp_path):
    toy = Toy(tmp_path)
    search(fates("memory", "collapse", "infinite", "kill", "fine"), folder, toy, [{}])
    trials = folder.trials.set_index("fate")
    assert trials.state.to_dict() == {"fine": "COMPLETE"} | dict.fromkeys(trials.index.drop("fine"), "FAIL")
    assert trials.reason["memory"] == "Out of memory"
    assert trials.reason["collapse"] == "Collapsed: Every image gets the answer 1."
    assert trials.reason["infinite"].startswith("Diverged")
    assert trials.reason["kill"].startswith("It lost 3 workers. The last one was killed")
    starts = Counter(entry["point"]["fate"] for entry in toy.events("start"))
    assert starts == {"memory": 1, "collapse": 1, "infinite": 1, "kill": 3, "fine": 1}


def test_a_sweep_in_which_everything_fails_stops_early_and_says_why(folder, tmp_path):
    parameters = [Parameter("fate", ["collapse"]), Parameter("x", low=0, high=1)]
    plan = toy_plan(parameters=parameters, sampler="random", budget=Budget(100))
    with pytest.raises(
        RunFailure, match="None of 5 trials succeeded; 5 of them failed with: Collapsed: Every"
    ):
        search(plan, folder, Toy(tmp_path), [{}])
    assert folder.trials.state.tolist() == ["FAIL"] * 5


def test_workers_that_cannot_start_use_up_no_trial(folder, tmp_path):
    with pytest.raises(RunFailure, match=r"No worker could start.*RuntimeError: no driver"):
        search(toy_plan(), folder, Toy(tmp_path, broken=True), [{}])
    assert len(folder.trials) == 0


def test_a_full_disk_stops_the_sweep_and_fails_no_trial(folder, tmp_path):
    toy, plan = Toy(tmp_path), fates("fine", "full")
    with pytest.raises(OSError) as raised:
        search(plan, folder, toy, [{}])
    assert raised.value.errno == errno.ENOSPC
    toy.let_go()
    trials = search(plan, folder, toy, [{}])
    assert [(trial.state.name, trial.user_attrs.get("losses", 0)) for trial in trials] == [
        ("COMPLETE", 0)
    ] * 2
    assert len(toy.events("end")) == 2
