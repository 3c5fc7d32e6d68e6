import errno
import json
import os

import pandas as pd
import pytest
import torch
import yaml

from lit_crdp import certify, load
from lit_crdp.cli import main
from lit_crdp.data import MNIST
from lit_crdp.defenses import Defense
from lit_crdp.runs import RunFolder
from tests import tiny


def rows_of(run_dir):
    (path,) = run_dir.glob("evaluations/*/certificates.csv")
    return pd.read_csv(path)


def test_the_run_folder(tiny_run):
    summary, rows = RunFolder(tiny_run).summary, rows_of(tiny_run)
    assert {"config.yaml", "metrics.csv", "report.html", "summary.json"} <= {
        path.name for path in tiny_run.iterdir()
    }
    assert (summary["format_version"], summary["split"], summary["images"]) == (1, "test", len(rows))
    assert (summary["norm"], summary["bound"], summary["average_radius"]) == ("l2", "two_class", None)
    assert summary["accuracy"] == (rows.vote == rows.label).mean() > 0.5
    assert (
        summary["certified_accuracy"]["0.5"]
        == ((rows.prediction == rows.label) & (rows.radius >= 0.5)).mean()
    )
    assert rows.filter(regex="^count_").sum(axis=1).equals(rows.samples)
    assert {"train_loss", "val_loss", "val_certified_accuracy_0.5"} <= set(RunFolder(tiny_run).metrics)


def test_the_python_api_gives_the_same_counts_on_the_loaded_model(tiny_run):
    images, labels = MNIST().split("test").sample(70).batch(slice(None))
    result = certify(
        load(tiny_run, tiny.Perceptron()), images, labels, samples=200, radii=[0.25, 0.5], seed=0
    )
    assert result.counts.tolist() == rows_of(tiny_run).filter(regex="^count_").values.tolist()


def test_the_stored_config_repeats_the_run_and_another_seed_does_not(tiny_run, tmp_path):
    assert main(["fit", "--config", tiny_run / "config.yaml", "--run_dir", tmp_path / "again"]) == 0
    assert tiny.weights(tmp_path / "again").equal(tiny.weights(tiny_run))
    assert rows_of(tmp_path / "again").equals(rows_of(tiny_run))
    tiny.fit(tmp_path / "other", seed_everything=1)
    assert not tiny.weights(tmp_path / "other").equal(tiny.weights(tiny_run))


def test_a_finished_run_is_printed_and_never_overwritten(tiny_run, capsys):
    written = (tiny_run / "checkpoints" / "best.ckpt").stat().st_mtime_ns
    assert main(tiny.fit_arguments(tiny_run)) == 0
    assert "Certified accuracy at l2 radius 0.5" in capsys.readouterr().out
    assert main(tiny.fit_arguments(tiny_run, trainer__max_epochs=3)) == 2
    assert "trainer.max_epochs = 2, not 3" in capsys.readouterr().err
    assert (tiny_run / "checkpoints" / "best.ckpt").stat().st_mtime_ns == written


def test_a_folder_that_is_in_use_or_holds_other_files_is_refused(tmp_path, capsys):
    with RunFolder(tmp_path).locked():
        assert main(tiny.fit_arguments(tmp_path)) == 2
    (tmp_path / "notes.txt").write_text("mine")
    assert main(tiny.fit_arguments(tmp_path)) == 2
    errors = capsys.readouterr().err
    assert "Another process" in errors and "holds other files" in errors


def test_the_default_folder_is_named_by_config_and_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for spelling in ("1/2", "0.5"):
        arguments = tiny.fit_arguments("", model__noise__scale=spelling, trainer__max_epochs=1)
        assert main([word for word in arguments if not word.startswith("--run_dir")]) == 0
    (run_dir,) = (tmp_path / "runs").iterdir()
    assert run_dir.name.startswith("mnist-quick-")


def test_training_stops_early_and_keeps_the_best_epoch(tmp_path, monkeypatch):
    losses, seen = [3.0, 1.0, 2.0, 2.0, 0.0], []

    def validation_step(defense, batch, batch_idx):
        defense.log("val_loss", losses[defense.current_epoch], batch_size=1)
        if batch_idx == 0:
            seen.append(torch.cat([value.flatten() for value in defense.state_dict().values()]))

    monkeypatch.setattr(Defense, "validation_step", validation_step)
    tiny.fit(tmp_path, trainer__max_epochs=5, selection__patience=2)
    assert [RunFolder(tmp_path).training[key] for key in ("epochs", "best_epoch")] == [4, 1]
    assert tiny.weights(tmp_path).equal(seen[1])
    # Killed between the last epoch and the record of it, the run must not train on.
    for name in ("training.json", "summary.json"):
        (tmp_path / name).unlink()
    tiny.fit(tmp_path, trainer__max_epochs=5, selection__patience=2)
    assert len(seen) == 4


@pytest.mark.parametrize(
    "settings",
    [
        {"trainer__max_steps": 18},
        {"trainer__max_epochs": 3, "trainer__check_val_every_n_epoch": 2},
        {
            "trainer__val_check_interval": 0.4,
            "trainer__gradient_clip_val": 1.0,
            "trainer__precision": "bf16-mixed",
        },
    ],
)
def test_the_final_weights_are_validated_and_no_figure_is_repeated(tmp_path, settings):
    tiny.fit(tmp_path, selection__monitor="last", **settings)
    assert tiny.weights(tmp_path).equal(tiny.weights(tmp_path, "last"))
    metrics = RunFolder(tmp_path).metrics
    assert (
        metrics.train_loss.notna().all()
        and metrics.train_loss.is_unique
        and metrics.val_loss.dropna().is_unique
    )


def test_a_full_disk_at_any_write_loses_nothing_and_resumes_bit_for_bit(tmp_path, monkeypatch, capsys):
    settings = {
        "model__optimizer__weight_averaging": 0.9,
        "model__augmentation__shift": 1,
        "trainer__max_epochs": 3,
    }
    tiny.fit(tmp_path / "whole", **settings)
    room, real_fsync = 0, os.fsync

    def fsync(descriptor):
        nonlocal room
        if (room := room - 1) < 0:
            raise OSError(errno.ENOSPC, "No space left on device")
        real_fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fsync)
    statuses = []
    for room in (0, 2, 3, 1, 3, 3, 4, 4, 100):  # noqa: B007
        statuses.append(main(tiny.fit_arguments(tmp_path / "cut", **settings)))
    assert statuses[:6] == [1] * 6 and statuses[-1] == 0
    assert "No space left" in capsys.readouterr().err
    assert tiny.weights(tmp_path / "cut").equal(tiny.weights(tmp_path / "whole"))
    assert rows_of(tmp_path / "cut").equals(rows_of(tmp_path / "whole"))
    curves = [RunFolder(tmp_path / name).metrics.drop(columns="seconds") for name in ("cut", "whole")]
    assert curves[0].equals(curves[1])


def test_a_collapse_keeps_its_files_and_fails_without_a_certified_accuracy(tmp_path, capsys):
    for _ in range(2):
        assert main(tiny.fit_arguments(tmp_path, model__network="tests.tiny.Constant")) == 1
        printed = capsys.readouterr()
        assert "collapsed" in printed.err and "Certified" not in printed.out
    summary = RunFolder(tmp_path).summary
    assert (summary["status"], summary["certified_accuracy"]) == ("collapsed", {})
    assert len(rows_of(tmp_path)) == 70


def test_non_finite_logits_stop_the_run(tmp_path, capsys):
    assert main(tiny.fit_arguments(tmp_path, model__network="tests.tiny.Exploding")) == 1
    assert "non-finite" in capsys.readouterr().err
    assert not (tmp_path / "summary.json").exists()


def test_an_existing_model_becomes_a_run_without_training(tiny_run, tmp_path, capsys):
    weights = tmp_path / "weights.pt"
    torch.save(load(tiny_run, tiny.NETWORK).network.state_dict(), weights)
    tiny.fit(tmp_path / "given", model__weights=weights, trainer__max_epochs=0)
    torch.save(tiny.Perceptron().state_dict(), weights)
    assert main(tiny.fit_arguments(tmp_path / "given", model__weights=weights, trainer__max_epochs=0)) == 2
    assert "weights have changed" in capsys.readouterr().err
    weights.unlink()
    assert rows_of(tmp_path / "given").equals(rows_of(tiny_run))
    assert (
        load(tmp_path / "given", tiny.NETWORK)
        .network[1]
        .weight.equal(load(tiny_run, tiny.NETWORK).network[1].weight)
    )
    assert (
        main(["fit", "--config=mnist-quick", "--trainer.max_epochs=0", f"--run_dir={tmp_path}/random"]) == 2
    )
    assert "would stay random" in capsys.readouterr().err


def test_a_model_without_noise_gets_an_accuracy_and_no_certificate(tmp_path, capsys):
    summary = tiny.fit(tmp_path, model="Adversarial")
    assert summary["accuracy"] == summary["single_draw_accuracy"] > 0.6
    assert (summary["certified_accuracy"], summary["images"]) == ({}, 70)
    assert main(tiny.command("certify", tmp_path)) == 2
    assert "adds no noise" in capsys.readouterr().err


@pytest.mark.parametrize(
    "changes",
    [
        {"model": {"class_path": "planted.Net", "init_args": {}}},
        {"model": {"class_path": "CRDP", "init_args": {"noise": {"scale": 1}, "network": "planted.Net"}}},
        {"model": {"class_path": "Standard", "init_args": {"attack": {"class_path": "planted.Net"}}}},
        {"model": {"class_path": "Standard", "init_args": {"attack": "planted.Net"}}},
        {"data": {"class_path": "planted.Net", "init_args": {}}},
        {"trainer": {"callbacks": [{"class_path": "planted.Net"}]}},
    ],
)
def test_opening_a_run_imports_nothing_that_it_names(tiny_run, tmp_path, monkeypatch, changes):
    (tmp_path / "planted.py").write_text(f"open({str(tmp_path / 'imported')!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    (tiny_run / "config.yaml").write_text(yaml.safe_dump(RunFolder(tiny_run).config | changes))
    assert main(["certify", tiny_run]) == 2
    assert not (tmp_path / "imported").exists()


def test_a_checkpoint_that_holds_code_is_refused(tiny_run, capsys):
    torch.save({"format_version": 1, "state_dict": tiny.Perceptron()}, tiny_run / "checkpoints" / "best.ckpt")
    assert main(tiny.command("certify", tiny_run)) == 2
    assert "more than tensors" in capsys.readouterr().err


def test_files_of_a_later_format_are_refused(tiny_run, capsys):
    (tiny_run / "training.json").write_text(json.dumps({"format_version": 2}))
    assert main(tiny.command("certify", tiny_run)) == 2
    assert "later release" in capsys.readouterr().err
