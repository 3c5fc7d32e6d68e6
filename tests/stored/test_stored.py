"""Folders written in earlier formats. Every later release must open them whole, so never regenerate them."""

import shutil
from pathlib import Path

import pytest

from lit_crdp import certify, load
from lit_crdp.cli import main
from lit_crdp.data import MNIST
from lit_crdp.runs import RunFolder, read_table


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_a_stored_run_loads_answers_and_reports(stored, capsys):
    run = RunFolder(stored / "run")
    (evaluation,) = run.evaluations("certify")
    images, _ = MNIST(classes=[0, 1]).split("test").sample(10).batch(slice(None))
    assert (
        certify(load(run.path), images, samples=100).prediction.tolist()
        == evaluation.rows.prediction.tolist()
    )
    assert main(["fit", "--config", run.config_path, "--run_dir", run.path]) == 0
    assert f"{run.summary['average_radius']:.3f}" in capsys.readouterr().out
    assert main(["certify", run.path, "--radii", 0.9, "--accelerator", "cpu"]) == 0
    assert {found.summary.get("counts_from") for found in run.evaluations("certify")} == {
        None,
        evaluation.name,
    }
    assert "fgsm" in run.report_path.read_text().lower()


def test_a_stored_sweep_goes_on(stored):
    before = read_table(stored / "sweep" / "trials.csv")
    assert (
        main(["sweep", "--config", stored / "grid.yaml", "--sweep_dir", stored / "sweep", "--workers", 1])
        == 0
    )
    after = read_table(stored / "sweep" / "trials.csv")
    assert after.head(2).equals(before) and after.state.tolist() == ["COMPLETE"] * 3
    assert len(list(stored.glob("sweep/runs/*"))) == 1
