"""Later results, moved folders, deleted runs and slow links, against the stand-in on loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import wandb
import yaml
from click.testing import CliRunner
from wandb.cli.cli import cli

from lit_crdp.cli import main
from lit_crdp.experiment.tracking import Tracking, content_of, tracked
from lit_crdp.runs import RunFolder, SweepFolder, read_json, write_json
from tests import tiny
from tests.experiment import outside
from tests.experiment.test_evaluate import write_folder

STORED = Path(__file__).parent.parent / "stored" / "format-1"


def set_wandb(folder, **settings):
    config = folder.config
    config["wandb"] |= settings
    folder.config_path.write_text(yaml.safe_dump(config))
    return Tracking(**config["wandb"])


def logged(path, **settings):
    """A finished run, as if `fit` had logged it with these settings."""
    folder = RunFolder(path)
    settings = set_wandb(folder, **settings)
    with tracked(settings, folder.path, folder.config) as tracker:
        for row in folder.metrics.to_dict("records") * (settings.mode == "offline"):
            tracker.log_epoch(row)
        tracker.log_results(folder)
    return folder


def epochs(run):
    return [row["epoch"] for row in run["history"] if "train_loss" in row]


def assert_whole(server, folder):
    run = server.runs[read_json(folder.path / "wandb.json")["id"]]
    assert epochs(run) == folder.metrics["epoch"].tolist() and run["exit_code"] == 0
    assert run["summary"]["test/accuracy"] == folder.summary["accuracy"]
    rows = json.loads(server.file(run, "tables/results"))["data"]
    assert rows[0][:2] == ["Clean accuracy", folder.summary["accuracy"]]
    media = [key for key, value in run["summary"].items() if isinstance(value, dict) and "path" in value]
    assert {key.split("/")[0] for key in media} == {"curves", "tables", "images"}
    assert all(len(server.file(run, key)) == run["summary"][key]["size"] for key in media)
    for evaluation in folder.evaluations():
        assert run["summary"][f"{evaluation.name}/images"] == evaluation.summary["images"]
    return run


@pytest.fixture
def move(wandb_server, tmp_path, monkeypatch):
    """Work happens in `old`, which is also the home folder. Calling this leaves nothing there."""

    def live_in(name):
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("HOME", str(tmp_path / name))
        for kind in ("CACHE", "DATA"):
            monkeypatch.setenv(f"WANDB_{kind}_DIR", str(tmp_path / name / kind))

    def move(name):
        assert not wandb_server.received
        wandb.teardown()
        live_in("new")
        (tmp_path / "old" / name).rename("moved")
        shutil.rmtree(tmp_path / "old")
        return RunFolder("moved")

    live_in("old")
    return move


def wandb_sync(*paths):
    subprocess.run([sys.executable, "-m", "wandb", "sync", *paths], check=True, capture_output=True)


@pytest.mark.parametrize("command", ["lit-crdp", "wandb"])
def test_a_moved_offline_run_syncs_whole_with_its_later_results(wandb_server, move, tiny_run, command):
    logged(tiny_run.rename("run"), mode="offline", upload_checkpoint=command == "lit-crdp")
    assert main(tiny.command("certify", "run", "--radii", 0.1)) == 0
    folder = move("run")
    assert len(folder.evaluations()) == 2
    if command == "wandb":
        wandb_sync("moved/wandb")
        assert_whole(wandb_server, folder)
    assert main(["sync", "."]) == 0
    assert_whole(wandb_server, folder)
    assert len(wandb_server.runs) == 1 and len(list(folder.path.glob("wandb/offline-*/*.synced"))) == 2
    checkpoints = [{"best.ckpt": folder.best_checkpoint.read_bytes()}] * (command == "lit-crdp")
    assert wandb_server.committed("model") == checkpoints
    requests = wandb_server.operations.count("UpsertBucket")
    assert main(["sync", "moved"]) == 0 and wandb_server.operations.count("UpsertBucket") == requests


def test_a_sweep_that_was_switched_offline_syncs_once_moved_even_a_deleted_trial(wandb_server, move):
    assert CliRunner().invoke(cli, ["offline"]).exit_code == 0  # its workers must obey that too
    settings = {key: value for key, value in tiny.SETTINGS.items() if key != "config"}
    sweep = {
        "base": "mnist-quick",
        "settings": settings | {"wandb.mode": "online", "wandb.timeout": 3},
        "parameters": {"model.noise.scale": [0.25, 0.5]},
        "objectives": ["accuracy"],
        "sampler": "grid",
    }
    Path("grid.yaml").write_text(yaml.safe_dump(sweep))
    assert main(["sweep", "--config", "grid.yaml", "--sweep_dir", "sweep", "--workers", 1]) == 0
    assert list(Path().glob("sweep/trials/0/wandb/offline-run-*"))
    move("sweep")
    wandb_server.deleted.add(read_json(Path("moved/trials/1/wandb.json"))["id"])
    assert main(["sync", "moved", "--project", "elsewhere"]) == 0
    for _, trial in SweepFolder("moved").trials.iterrows():
        run = wandb_server.runs[read_json(Path(f"moved/trials/{trial.number}/wandb.json"))["id"]]
        assert (run["displayName"], run["groupName"]) == (f"grid-{trial.number}", "grid")
        assert (run["project"], run["exit_code"], len(epochs(run))) == ("elsewhere", 0, 2)
        assert run["summary"]["accuracy"] == trial["accuracy"]
        scale = json.loads(run["config"])["parameters"]["value"]["model_noise_scale"]
        assert scale == trial["model.noise.scale"]


def test_a_moved_evaluation_syncs_each_scale_with_its_attacks(wandb_server, move):
    write_folder()
    torch.save(outside.nearest_mean(), "own.pt")
    words = "evaluate --network tests.experiment.test_evaluate.nearest_mean --weights own.pt --data digits"
    words += " --scale 0.25 0.5 --radii 0.25 --samples 200 --images 20 --attack fgsm --attack_images 4"
    assert main([*words.split(), "--accelerator=cpu", "--wandb.mode=offline", "--run_dir=run"]) == 0
    folder = move("run")
    for one in (folder, *folder.other_scales):
        assert read_json(one.path / "wandb.json")["logged"] == content_of(one.path)
    assert main(["sync", "moved"]) == 0
    runs = [assert_whole(wandb_server, one) for one in (folder, *folder.other_scales)]
    kinds = [
        {key.split("-")[0] for key in run["summary"] if key.endswith("/robust_accuracy")} for run in runs
    ]
    assert kinds == [{"attack", "bare"}, {"attack"}]


def test_what_an_evaluation_withholds_is_not_uploaded_then_or_later(wandb_server, move):
    write_folder()
    torch.save(outside.nearest_mean(), "own.pt")
    words = "evaluate --network tests.experiment.test_evaluate.nearest_mean --weights own.pt --data digits"
    words += " --scale 0.25 --radii 0.25 --samples 200 --images 20 --attack_images 2 --run_dir run"
    assert main([*words.split(), "--accelerator=cpu", "--attack=none"]) == 0 and wandb_server.received
    wandb.teardown()
    wandb_server.received = b""
    assert main([*words.split(), "--accelerator=cpu", "--attack=fgsm", "--wandb.mode=disabled"]) == 0
    assert main(["certify", "run", "--trust", "--accelerator=cpu", "--radii=0.1"]) == 0
    assert not wandb_server.received


def test_later_commands_reach_the_same_run_under_their_own_names(wandb_server, tiny_run):
    folder = logged(tiny_run, mode="online")
    (run,) = wandb_server.runs.values()
    run["displayName"] = "renamed in W&B"
    attack = ["--images", 2, "--samples", 20, "--draws", 1]
    assert main(tiny.command("attack", tiny_run, *attack, "--radii", 0.5, 1, "--attack", "fgsm")) == 0
    assert main(tiny.command("analyze", tiny_run, *attack, "--rounds", 1, "--attack", "fgsm")) == 0
    assert main(tiny.command("attack", tiny_run, *attack, "--curve", "--radii", 0.5)) == 0
    assert assert_whole(wandb_server, folder)["displayName"] == "renamed in W&B"
    for one in folder.evaluations("attack"):
        for key in ("radius", "robust_accuracy"):
            assert run["summary"][f"{one.name}/{key}"] == one.summary[key]
    (curve,) = folder.evaluations("curve")
    assert run["summary"][f"{curve.name}/robust_accuracy_0_5"] == curve.summary["robust_accuracy"]["0.5"]
    (analysis,) = folder.evaluations("analysis")
    assert run["summary"][f"{analysis.name}/risk"] == analysis.summary["risk"]
    assert len(wandb_server.runs) == 1 and len(folder.evaluations("attack")) == 2


def test_a_deleted_run_gets_a_new_id_and_all_of_its_content(wandb_server, tiny_run, caplog):
    folder = logged(tiny_run, mode="online", timeout=3)
    (old,) = wandb_server.runs
    wandb_server.delete(old)
    assert main(tiny.command("certify", tiny_run, "--radii", 0.1)) == 0
    run = assert_whole(wandb_server, folder)
    assert f"{old} was deleted in W&B. Its new id is {run['name']}" in caplog.text
    assert main(["sync", tiny_run, "--again"]) == 0
    assert list(wandb_server.runs.values()) == [assert_whole(wandb_server, folder)]
    assert run["displayName"] == "tiny"


def test_a_folder_of_another_login_or_the_first_release_waits_for_sync(
    wandb_server, tmp_path, monkeypatch, caplog
):
    folder = RunFolder(shutil.copytree(STORED / "run", tmp_path / "run"))
    set_wandb(folder, mode="auto")
    certify = ["certify", folder.path, "--accelerator", "cpu", "--radii"]
    assert main([*certify, 0.1]) == 0 and main(["sync", folder.path]) == 2  # it was never tracked
    write_json(
        folder.path / "wandb.json", {"id": "old", "project": "theirs", "entity": "team", "mode": "online"}
    )
    assert main([*certify, 0.2]) == 0
    assert not wandb_server.received and f"To upload later: lit-crdp sync {folder.path}" in caplog.text
    assert main(["sync", folder.path]) == 0
    assert assert_whole(wandb_server, folder)["project"] == "theirs"
    wandb.teardown()
    monkeypatch.setenv("WANDB_API_KEY", "1" * 40)
    wandb_server.received = b""
    assert main([*certify, 0.3]) == 0 and not wandb_server.received


def test_an_upload_that_outlasts_the_timeout_finishes_while_it_moves(wandb_server, tiny_run, caplog):
    size = RunFolder(tiny_run).best_checkpoint.stat().st_size
    wandb_server.bytes_a_second = size / 2
    folder = logged(tiny_run, mode="online", upload_checkpoint=True, timeout=3)
    assert_whole(wandb_server, folder)
    assert wandb_server.committed("model") and "missed" not in caplog.text


@pytest.mark.parametrize("trouble", ["stuck", "signal"])
def test_an_upload_that_stalls_or_is_stopped_is_left_for_sync(wandb_server, tiny_run, caplog, trouble):
    wandb_server.after_start = "stuck"
    if trouble == "signal":
        signals = iter([signal.SIGTERM])
        wandb_server.on_file = lambda name: [os.kill(os.getpid(), number) for number in signals]
    folder = RunFolder(tiny_run)
    set_wandb(folder, mode="online", timeout=2)
    write_json(tiny_run / "wandb.json", {"id": "a", "project": "p", "entity": None, "mode": "offline"})
    assert main(["sync", tiny_run]) == {"stuck": 1, "signal": 143}[trouble]
    wandb_server.state = wandb_server.after_start = "up"
    set_wandb(folder, timeout=8)
    assert main(["sync", tiny_run]) == 0
    assert_whole(wandb_server, folder)
