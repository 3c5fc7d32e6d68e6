"""W&B's own settings, against the stand-in on loopback."""

import os
from pathlib import Path

import pytest
import wandb
from click.testing import CliRunner
from wandb.cli.cli import cli

from lit_crdp.cli import main
from lit_crdp.experiment.sync import log_new_results
from lit_crdp.experiment.tracking import Tracking, tracked
from lit_crdp.report import wandb_client
from lit_crdp.runs import RunFolder, write_json
from tests.experiment.test_sync import set_wandb
from tests.report.folders import make_run


@pytest.fixture(autouse=True)
def own_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def wandb_command(name):
    assert CliRunner().invoke(cli, [name]).exit_code == 0


def write_global_settings(**settings):
    lines = ["[default]", *(f"{name} = {value}" for name, value in settings.items())]
    Path(os.environ["WANDB_CONFIG_DIR"], "settings").write_text("\n".join(lines))


def under_wandb_dir(patch):
    patch.setenv("WANDB_DIR", str(Path("elsewhere").absolute()))
    Path("elsewhere").mkdir()
    wandb.teardown()
    wandb_command("offline")


@pytest.mark.parametrize(
    ("switch", "mode", "origin"),
    [
        (lambda patch: wandb_command("offline"), "offline", "wandb/settings"),
        (lambda patch: wandb_command("disabled"), "disabled", "wandb/settings"),
        (under_wandb_dir, "offline", "elsewhere/wandb/settings"),
        (lambda patch: write_global_settings(mode="offline"), "offline", "/settings"),
        (lambda patch: patch.setenv("WANDB_MODE", "offline"), "offline", "WANDB_MODE"),
        (lambda patch: patch.setenv("WANDB_MODE", "dryrun"), "offline", "WANDB_MODE"),
        (lambda patch: patch.setenv("WANDB_MODE", "disabled"), "disabled", "WANDB_MODE"),
        (lambda patch: patch.setenv("WANDB_DISABLED", "true"), "disabled", "WANDB_DISABLED"),
        (lambda patch: wandb.setup(wandb.Settings(mode="offline")), "offline", "wandb.setup()"),
    ],
)
def test_nothing_is_uploaded_once_wandb_is_switched_off(
    wandb_server, tmp_path, monkeypatch, caplog, capsys, switch, mode, origin
):
    assert Tracking().in_force().mode == "online"  # and the client has now cached that
    switch(monkeypatch)
    run = make_run(tmp_path / "run")
    assert Tracking().in_force().mode == mode
    with tracked(Tracking(mode="online"), run.path, {}) as tracker:
        tracker.log_epoch({"epoch": 0})
    assert f"{origin}, which overrules wandb.mode: online" in caplog.text
    assert bool(list(run.path.glob("wandb/offline-run-*"))) == (mode == "offline")
    assert main(["report", run.path, "--publish"]) == 2
    assert f"Cannot publish: W&B is set to {mode} by " in capsys.readouterr().err
    assert main(["sync", run.path]) == 2
    assert f"Cannot sync: W&B is set to {mode} by " in capsys.readouterr().err
    assert not wandb_server.received


@pytest.mark.parametrize("switch", ["offline", "disabled", "config offline", "config disabled"])
def test_later_results_obey_the_switches(wandb_server, tiny_run, switch):
    folder, (*in_config, mode) = RunFolder(tiny_run), switch.split()
    record = {"id": "a", "project": "p", "entity": None, "mode": "online"}
    write_json(tiny_run / "wandb.json", record | {"login": wandb_client.require_login()})
    set_wandb(folder, mode=mode if in_config else "online")
    if not in_config:
        wandb_command(mode)
    log_new_results(folder)
    assert bool(list(tiny_run.glob("wandb/offline-run-*"))) == (mode == "offline")
    if mode == "disabled":
        main(["sync", tiny_run])
    assert not wandb_server.received


def test_wandb_can_be_switched_on_again_in_the_same_process(wandb_server, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    with tracked(Tracking(), tmp_path / "off", {}):
        monkeypatch.delenv("WANDB_MODE")
    with tracked(Tracking(), tmp_path / "on", {}):
        pass
    assert [run["displayName"] for run in wandb_server.runs.values()] == ["on"]


def test_project_and_entity_come_from_wandbs_own_settings(wandb_server, tmp_path, monkeypatch):
    assert Tracking().in_force() == Tracking("lit-crdp", None, "online")
    write_global_settings(project="filed", entity="team")
    assert Tracking().in_force() == Tracking("filed", "team", "online")
    monkeypatch.setenv("WANDB_PROJECT", "exported")
    assert Tracking("typed", "me").in_force() == Tracking("typed", "me", "online")
    assert not wandb_server.received
    with tracked(Tracking(), tmp_path, {}):
        pass
    assert [run["project"] for run in wandb_server.runs.values()] == ["exported"]
    monkeypatch.setenv("WANDB_PROJECT", "team/project")
    assert Tracking().in_force().mode == "disabled"


def test_settled_settings_still_say_why_they_are_offline(wandb_server, tmp_path, monkeypatch, caplog):
    monkeypatch.delenv("WANDB_API_KEY")
    settled = Tracking().in_force()
    with tracked(settled, tmp_path, {}):
        assert settled.mode == "offline" and "not logged in" in caplog.text


def test_disabled_settings_are_settled_without_the_client(wandb_server, monkeypatch):
    monkeypatch.setattr(wandb_client, "_client", lambda: pytest.fail("the client was imported"))
    assert Tracking(mode="disabled").in_force() == Tracking("lit-crdp", None, "disabled")
    monkeypatch.setenv("WANDB_DISABLED", "1")
    assert Tracking().in_force().mode == "disabled"


def test_a_file_of_config_defaults_is_not_uploaded(wandb_server, tmp_path):
    (tmp_path / "config-defaults.yaml").write_text("password: {value: secret}")
    with tracked(Tracking(), tmp_path / "run", {"note": "public"}):
        pass
    assert b"public" in wandb_server.received and b"secret" not in wandb_server.received
