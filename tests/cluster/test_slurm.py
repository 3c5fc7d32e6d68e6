"""The manual's scripts and commands, on a real SLURM."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import yaml

from lit_crdp.cli import main
from lit_crdp.runs import RunFolder, SweepFolder
from tests import tiny
from tests.cluster.commands import NETWORK, ONE_TASK_A_NODE, attack, certify, fit, rows
from tests.cluster.slurm import Slurm, is_installed
from tests.waiting import wait_for

# In one process, which spares the imports.
IN_TURN = "import json, sys, lit_crdp.cli as cli; sys.exit(any(map(cli.main, json.loads(sys.argv[1]))))"


@pytest.fixture(scope="module")
def cluster():
    if not is_installed():
        pytest.skip("needs slurmctld, slurmd, slurm-client and munge")
    with tempfile.TemporaryDirectory() as folder, Slurm(Path(folder)) as slurm:  # sockets need short paths
        yield slurm


@pytest.fixture
def slurm(cluster, tmp_path, monkeypatch):
    monkeypatch.setenv("ORDERS", str(tmp_path))
    yield cluster
    cluster.cancel_all()


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Trained on two ranks without a launcher, and then evaluated by one process."""
    run_dir = tmp_path_factory.mktemp("reference") / "run"
    assert tiny.start(fit(run_dir, "--trainer.devices=2")).wait() == 0
    shutil.copytree(run_dir, run_dir.with_name("trained"))
    shutil.rmtree(run_dir / "evaluations")
    for command in (certify(run_dir, "--images=70"), certify(run_dir), attack(run_dir)):
        assert main(command) == 0
    return run_dir


@pytest.mark.parametrize("launcher", ["srun", "torchrun", "one task"])
def test_two_ranks_give_the_rows_of_one_process(request, reference, tmp_path, launcher):
    run_dir, own = tmp_path / "run", ["--devices=2"] * (launcher == "one task")
    commands = [
        fit(run_dir, *["--trainer.devices=2"] * len(own)),
        certify(run_dir, *own),
        attack(run_dir, *own),
    ]
    program = [sys.executable, "-c", IN_TURN, json.dumps(commands)]
    if launcher == "torchrun":
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        torchrun = [sys.executable, "-m", "torch.distributed.run", *meeting, "--nproc-per-node=2"]
        ended = subprocess.run(
            [*torchrun, "--no-python", *program], cwd=tiny.ROOT, capture_output=True, text=True
        )
    else:
        late = ["sh", "-c", '[ "$SLURM_PROCID" = 0 ] && sleep 10; exec "$@"', "sh"]
        tasks = ["--ntasks=1"] if own else ["--nodes=2", *late]
        ended = request.getfixturevalue("slurm").run("srun", *tasks, *program)
    assert ended.returncode == 0, ended.stderr
    assert ended.stdout.count("Run folder") == 1 and "Warning" not in ended.stderr
    assert tiny.weights(run_dir).equal(tiny.weights(reference))
    assert rows(run_dir) == rows(reference) and len(rows(run_dir)) == 3
    trainer = RunFolder(run_dir).config["trainer"]
    assert (trainer["num_nodes"], trainer["devices"]) == ((2, 1) if launcher == "srun" else (1, 2))


def paused_job(slurm, orders, words):
    (orders / "pause").touch()
    job = slurm.submit("job.sbatch", ONE_TASK_A_NODE, words, orders / "log")
    wait_for(lambda: (orders / "paused-n1").exists() or slurm.is_idle())
    assert not slurm.is_idle(), (orders / "log").read_text()
    return job


def log_when_over(slurm, orders):
    """The pause is lifted only after the ranks have stopped by themselves."""
    wait_for(lambda: (orders / "log").read_text().count("Stopped.") == 2)
    (orders / "pause").unlink()
    wait_for(slurm.is_idle)
    assert not slurm.processes()
    log = (orders / "log").read_text()
    assert "Traceback" not in log
    return log


def test_a_fit_that_is_warned_of_its_time_limit_requeues_itself_and_resumes(slurm, reference, tmp_path):
    job = paused_job(slurm, tmp_path, fit(tmp_path / "run"))
    slurm.call("scancel", "--signal=USR1", job)
    log = log_when_over(slurm, tmp_path)
    assert {"Restarts": "1", "JobState": "COMPLETED"}.items() <= slurm.job(job).items()
    assert [log.count(f"Epoch {epoch}/3") for epoch in (1, 2, 3)] == [1, 1, 1]
    assert tiny.weights(tmp_path / "run", "last").equal(tiny.weights(reference, "last"))


@pytest.mark.parametrize(("command", "stop"), [(certify, ["scontrol", "requeue"]), (attack, ["scancel"])])
def test_a_stopped_evaluation_keeps_its_groups(slurm, reference, tmp_path, command, stop):
    run_dir = shutil.copytree(reference.with_name("trained"), tmp_path / "run")
    slurm.call(*stop, paused_job(slurm, tmp_path, command(run_dir)))
    assert any(run_dir.glob("evaluations/*/groups/0.csv"))
    log_when_over(slurm, tmp_path)
    if stop == ["scancel"]:
        assert len(rows(run_dir)) == 1 and main(command(run_dir)) == 0
    assert len(rows(run_dir)) == 2 and rows(run_dir).items() <= rows(reference).items()


def test_an_error_on_the_second_rank_ends_both_with_its_message(slurm, tmp_path):
    (tmp_path / "fail").touch()
    ended = slurm.run("srun", "--nodes=2", "--label", "lit-crdp", *fit(tmp_path / "run"))
    assert ended.returncode == 1 and ended.stderr.count("Traceback") == 1
    assert re.search(
        r"^0: Error on rank 1 .*ArithmeticError: the second rank's own", ended.stderr, re.MULTILINE
    )


def test_so_does_a_refusal_on_the_first(slurm, tmp_path):
    (tmp_path / "notes.txt").touch()
    ended = slurm.run("srun", "--nodes=2", "--label", "lit-crdp", *fit(tmp_path))
    assert ended.returncode == 2 and "Traceback" not in ended.stderr
    assert f"1: Error: {tmp_path} holds other files" in ended.stderr
    assert {path.name for path in tmp_path.iterdir()} <= {"notes.txt", ".lock"}


def test_a_sweep_that_loses_a_node_ends_with_exactly_its_trials(slurm, postgres, tmp_path, monkeypatch):
    settings = {key: value for key, value in tiny.SETTINGS.items() if key != "config"}
    sweep = {
        "base": "mnist-quick",
        "settings": settings | {"model.network": NETWORK, "trainer.max_epochs": 1},
        "parameters": {"model.noise.scale": {"low": 0.25, "high": 0.5}},
        "objectives": [{"metric": "certified_accuracy", "norm": "l2", "radius": 0.25}],
        "budget": {"trials": 5},
        "heartbeat": 2,
        "finalists": 0,
    }
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    (tmp_path / ".sweep-url").write_text(postgres.url() + "\n")
    monkeypatch.delenv("LIT_CRDP_STORAGE")
    (tmp_path / "pause").touch()
    words = ["--config", tmp_path / "sweep.yaml", "--sweep_dir", tmp_path / "sweep", "--workers=1"]
    job = slurm.submit("sweep.sbatch", ["--array=1-2"], words, tmp_path / "log-%a", {"HOME": str(tmp_path)})
    wait_for(lambda: len(list(tmp_path.glob("paused-*"))) == 2 or slurm.is_idle())
    try:
        slurm.lose_node("n2")
        (tmp_path / "pause").unlink()
        wait_for(slurm.is_idle)
    finally:
        slurm.start_node("n2")
    tasks = [slurm.job(f"{job}_{task}") for task in (1, 2)]
    assert sorted((task["JobState"], task["Restarts"]) for task in tasks) == [
        ("COMPLETED", "0"),
        ("COMPLETED", "1"),
    ]
    folder = SweepFolder(tmp_path / "sweep")
    assert folder.record["storage"] == "PostgreSQL" and folder.best_path.exists()
    assert folder.trials.number.tolist() == list(range(5)) and set(folder.trials.state) == {"COMPLETE"}
