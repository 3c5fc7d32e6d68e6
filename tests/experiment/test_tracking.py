"""Tracking, with the real W&B client: offline, or against a stand-in on loopback."""

import json
import os
import socket
import sys

import pytest
import wandb

from lit_crdp.errors import UserError
from lit_crdp.experiment.tracking import Tracking, tracked
from lit_crdp.runs import RunFolder
from tests import tiny


def test_fit_logs_curves_tables_images_and_the_checkpoint(wandb_server, tmp_path):
    summary = tiny.fit(tmp_path / "run", wandb__mode="auto", wandb__upload_checkpoint=True)
    (run,) = wandb_server.runs.values()
    losses = [row["train_loss"] for row in run["history"] if "train_loss" in row]
    assert losses == pytest.approx(RunFolder(tmp_path / "run").metrics["train_loss"].tolist())
    assert run["summary"]["test/certified_accuracy_0_5"] == summary["certified_accuracy"]["0.5"]
    assert {key.split("/")[0] for key in run["history"][-1]} >= {"curves", "tables", "images"}
    assert json.loads(run["config"])["model"]["value"]["init_args"]["noise"]["scale"] == 0.5
    assert (run["displayName"], run["exit_code"]) == ("run", 0)
    checkpoint = RunFolder(tmp_path / "run").best_checkpoint.read_bytes()
    assert wandb_server.committed("model") == [{"best.ckpt": checkpoint}]
    (results,) = wandb_server.committed("results")
    assert run["summary"]["tables/results"]["artifact_path"].endswith("/tables/results.table.json")
    for table in (wandb_server.file(run, "tables/results"), results["tables/results.table.json"]):
        assert json.loads(table)["data"][0][:2] == ["Clean accuracy", summary["accuracy"]]


def test_without_a_login_the_run_is_offline_in_its_folder(wandb_server, tiny_run, monkeypatch, caplog):
    monkeypatch.delenv("WANDB_API_KEY")
    with tracked(Tracking(), tiny_run, {}) as tracker:
        tracker.log_results(RunFolder(tiny_run))
    assert list(tiny_run.glob("wandb/offline-run-*/files/media/images/**/*.png"))
    assert f"lit-crdp sync {tiny_run}" in caplog.text and "missed" not in caplog.text
    assert not wandb_server.received and "WANDB_MODE" not in os.environ


def test_each_folder_has_its_own_run_which_a_resumed_fit_continues(wandb_server, tmp_path):
    with tracked(Tracking(mode="offline"), tmp_path / "offline", {}):
        pass
    for name in ("first", "second", "first"):
        with tracked(Tracking(), tmp_path / name, {}, group="sweep") as tracker:
            tracker.log_summary({"folder": name})
    with pytest.raises(KeyboardInterrupt), tracked(Tracking(), tmp_path / "third", {}):
        raise KeyboardInterrupt
    runs = [
        (run["summary"].get("folder"), run.get("groupName"), run["exit_code"])
        for run in wandb_server.runs.values()
    ]
    assert runs == [("first", "sweep", 0), ("second", "sweep", 0), (None, None, 1)]
    assert wandb.run is None


def test_nothing_private_is_uploaded_and_no_metadata_address_is_asked(wandb_server, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["/home/secret/train.py", "--storage=postgres://me:secret@db"])
    monkeypatch.setattr(socket, "gethostname", lambda: "secret-node")
    monkeypatch.setenv("WANDB__STATS_COREWEAVE_METADATA_BASE_URL", wandb_server.url + "/metadata")
    with tracked(Tracking(), tmp_path, {}, name="public") as tracker:
        print("a secret on the console")
        settings = tracker._run.settings
    assert b"public" in wandb_server.received and b"secret" not in wandb_server.received
    assert bytes(tmp_path) not in wandb_server.received
    assert settings.x_disable_stats and settings.x_stats_coreweave_metadata_base_url == "http://127.0.0.1:9"


@pytest.mark.parametrize("state", ["down", "slow", "broken"])
def test_a_dead_server_is_waited_for_once_and_the_runs_go_offline(wandb_server, tmp_path, caplog, state):
    wandb_server.become(state)
    for name in ("first", "second"):
        with tracked(Tracking(timeout=0.3), tmp_path / name, {}, group="sweep") as tracker:
            tracker.log_epoch({"epoch": 0})
    assert len(list(tmp_path.glob("*/wandb/offline-run-*/*.wandb"))) == 2
    assert not list(tmp_path.glob("second/wandb/run-*")) and caplog.text.count("W&B is offline") == 1


def test_a_server_lost_in_mid_run_leaves_the_results_whole(wandb_server, finished_tiny_run, tmp_path, caplog):
    wandb_server.after_start = "slow"
    summary = tiny.fit(tmp_path / "run", wandb__mode="online", wandb__timeout=2)
    assert summary["certified_accuracy"] == RunFolder(finished_tiny_run).summary["certified_accuracy"]
    assert (tmp_path / "run" / "report.html").exists() and "W&B missed part of this run" in caplog.text


def test_disabled_tracking_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    with tracked(Tracking(), tmp_path, {}) as tracker:
        tracker.log_epoch({"epoch": 0})
    assert not list(tmp_path.iterdir())


def test_a_client_that_cannot_start_does_not_stop_the_run(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with tracked(Tracking(mode="online"), tmp_path, {}) as tracker:
        tracker.log_summary({"accuracy": 1})
    assert "Nothing is logged to W&B" in caplog.text


@pytest.mark.parametrize("setting", [{"mode": "on"}, {"project": "team/project"}, {"timeout": 0}])
def test_bad_settings_are_refused(setting):
    with pytest.raises(UserError, match=f"wandb.{next(iter(setting))}"):
        Tracking(**setting)
