"""Real processes: signals, and several ranks."""

import shutil
import signal
import subprocess
import time

import pytest
import torch

from lit_crdp.cli import main
from lit_crdp.runs import RunFolder
from tests import tiny

LONGER = {"trainer__max_epochs": 8}


def stop_when(process, folder, pattern, number):
    while not any(folder.glob(pattern)):
        assert process.poll() is None
        time.sleep(0.005)
    process.send_signal(number)
    return process.wait(60)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    run_dir = tmp_path_factory.mktemp("whole")
    tiny.fit(run_dir, **LONGER)
    return run_dir


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)]
)
def test_an_interrupted_fit_resumes_bit_for_bit(tmp_path, uninterrupted, number, status):
    process = tiny.start(tiny.fit_arguments(tmp_path, **LONGER), stderr=subprocess.PIPE)
    assert stop_when(process, tmp_path, "metrics.csv", number) == status
    assert "Traceback" not in process.stderr.read() and not RunFolder(tmp_path).trained
    summary = tiny.fit(tmp_path, **LONGER)
    assert tiny.weights(tmp_path, "last").equal(tiny.weights(uninterrupted, "last"))
    assert summary["certified_accuracy"] == RunFolder(uninterrupted).summary["certified_accuracy"]


def test_certify_gives_the_same_rows_when_killed_and_resumed_on_two_ranks(tiny_run, tmp_path):
    arguments = ("--images", 135, "--samples", 1000, "--stop_early", "false")
    whole = shutil.copytree(tiny_run, tmp_path / "whole")
    assert main(tiny.command("certify", whole, *arguments)) == 0
    stop_when(
        tiny.start(tiny.command("certify", tiny_run, *arguments)), tiny_run, "**/groups/0.csv", signal.SIGKILL
    )
    assert len(RunFolder(tiny_run).evaluations()) == 1
    assert tiny.start(tiny.command("certify", tiny_run, *arguments, "--devices", 2)).wait(120) == 0
    for one, two in zip(RunFolder(whole).evaluations(), RunFolder(tiny_run).evaluations(), strict=True):
        assert one.rows.equals(two.rows) and one.rows["index"].is_unique


def test_two_ranks_train_one_model_on_different_noise_and_count_each_image_once(tmp_path, monkeypatch):
    monkeypatch.setenv("FIRST_BATCHES", str(tmp_path))
    settings = {"trainer__devices": 2, "certification__images": 7, "model__network": "tests.tiny.Telling"}
    settings["trainer__strategy"] = "{class_path: DDPStrategy, init_args: {gradient_as_bucket_view: true}}"
    process = tiny.start(tiny.fit_arguments(tmp_path / "run", **settings), stdout=subprocess.PIPE)
    assert process.communicate(timeout=120)[0].count("Accuracy of the vote") == 1 and process.returncode == 0
    folder = RunFolder(tmp_path / "run")
    assert len(folder.evaluations()[0].rows) == 7 and len(folder.metrics) == 2
    # A digit's corner is black, so what the last, clean images show there is the noise alone.
    first, second = (torch.load(tmp_path / f"{rank}.pt")[-10:, 0, 0, 0] for rank in (0, 1))
    assert not first.equal(second)
