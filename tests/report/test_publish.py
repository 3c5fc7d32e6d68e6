"""Publishing, with the real W&B client against a stand-in."""

import json

import pytest
import yaml

from lit_crdp.cli import main
from lit_crdp.errors import RunFailure
from lit_crdp.experiment.tracking import Tracking, tracked
from lit_crdp.report import describe
from lit_crdp.report.content import Table
from lit_crdp.report.publish import publish
from tests import tiny
from tests.report.folders import HOSTILE, make_run


def named_keys(panel):
    config = panel["config"]
    columns = [column["accessor"] for column in config.get("columns", [])]
    return [
        *config.get("mediaKeys", []),
        *("summary:" * (panel["viewType"] == "Bar Chart") + key for key in config.get("metrics", [])),
        *filter(None, [config.get("xAxis")]),
        *columns,
    ]


def logged_keys(run):
    def paths(value, prefix):
        yield prefix
        for key, inner in value.items() if isinstance(value, dict) else ():
            yield from paths(inner, f"{prefix}.{key}")

    config = {
        path for key, value in json.loads(run["config"]).items() for path in paths(value, f"config:{key}")
    }
    return (
        config | {f"summary:{key}" for key in run["summary"]} | {key for row in run["history"] for key in row}
    )


def checked_panels(server):
    """The kinds of panel in the server's one report, each of which names only what its runs have logged."""
    (report,) = server.reports.values()
    kinds = []
    for grid in [block["metadata"] for block in json.loads(report["spec"])["blocks"] if "metadata" in block]:
        ((selection,),) = [runset["filters"]["filters"] for runset in grid["runSets"]]
        assert (selection["key"]["name"], selection["op"]) == ("name", "IN") and selection["value"]
        for panel in grid["panelBankSectionConfig"]["panels"]:
            kinds.append(panel["viewType"])
            for run in selection["value"]:
                assert set() < set(named_keys(panel)) <= logged_keys(server.runs[run])
    return kinds


def test_a_report_names_only_logged_keys_and_is_updated_in_place(wandb_server, tmp_path):
    run = make_run(tmp_path / ("long" * 40), HOSTILE[:2], epochs=2)
    with tracked(Tracking(project="study"), run.path, run.config):
        pass  # it logs the epochs that W&B lacks
    assert main(["report", run.path]) == 0
    assert not wandb_server.reports
    for _ in range(2):
        assert main(["report", run.path, "--publish"]) == 0
    assert checked_panels(wandb_server) == [
        "Media Browser",
        *["Run History Line Plot"] * 2,
        *["Media Browser"] * 2,
    ]
    report = wandb_server.reports["report0"]
    assert (report["id"], report["projectName"], len(report["displayName"])) == ("report0", "study", 128)
    assert "40.0% of 10 MNIST test images" in report["spec"] and "<script>" not in report["spec"]
    assert not any("token" in operation.lower() for operation in wandb_server.operations)


def test_runs_that_never_reached_wandb_are_shown_as_figures(wandb_server, tmp_path):
    runs = [make_run(tmp_path / name, epochs=2) for name in "ab"]
    with tracked(Tracking(), runs[0].path, {}), tracked(Tracking(mode="offline"), runs[1].path, {}):
        paths = [run.path for run in runs]
    assert publish(describe(paths), paths).endswith("/team/lit-crdp/reports/report--report0")
    assert checked_panels(wandb_server) == ["Media Browser"] * 3


def test_a_real_sweeps_panels_name_its_trials_parameters_and_objectives(wandb_server, tmp_path):
    sweep = {
        "base": "mnist-quick",
        "settings": {key: value for key, value in tiny.SETTINGS.items() if key != "config"}
        | {"wandb.mode": "auto"},
        "methods": {"light": {"model.noise.scale": 0.25}, "heavy": {}},
        "parameters": {"certification.vote_threshold": [0.5]},
        "objectives": [{"metric": "certified_accuracy", "norm": "l2", "radius": 0.25}],
        "sampler": "grid",
    }
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(sweep))
    folder = tmp_path / "sweep"
    assert main(["sweep", "--config", tmp_path / "sweep.yaml", "--sweep_dir", folder, "--workers", 1]) == 0
    assert "Methods on the test images" in (folder / "report.html").read_text()
    publish(describe([folder]), [folder])
    assert checked_panels(wandb_server).count("Parallel Coordinates Plot") == 1
    configs = [
        json.loads(run["config"]) for run in wandb_server.runs.values() if run.get("groupName") == "sweep"
    ]
    assert sorted(config["method"]["value"] for config in configs) == ["heavy", "light"]
    assert [config["parameters"]["value"] for config in configs] == [
        {"certification_vote_threshold": 0.5}
    ] * 2
    spec = wandb_server.reports["report0"]["spec"]
    (runset,) = json.loads(spec)["blocks"][-2]["metadata"]["runSets"]
    assert runset["grouping"] == [{"section": "config", "name": "method.value"}]
    assert all(table.title in spec for table in describe([folder]).blocks(Table))


def test_publishing_needs_a_login_but_the_page_does_not(wandb_server, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("WANDB_API_KEY")
    run = make_run(tmp_path)
    assert main(["report", run.path, "--publish"]) == 2
    assert "wandb login" in capsys.readouterr().err
    assert run.report_path.exists() and not wandb_server.received


def test_a_dead_server_fails_the_publication(wandb_server, tmp_path):
    wandb_server.state = "slow"
    with pytest.raises(RunFailure, match="did not take the report"):
        publish(describe([make_run(tmp_path).path]), [tmp_path], timeout=0.3)
