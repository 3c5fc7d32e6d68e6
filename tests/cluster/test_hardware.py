"""Which device each rank takes, with stand-ins for the GPUs and for the other ranks."""

import os

import pytest
import torch

from lit_crdp.cli import main
from lit_crdp.cluster import cores, ranks
from lit_crdp.cluster.gpus import keep_own_slice
from lit_crdp.cluster.launch import Launch
from lit_crdp.errors import UserError
from lit_crdp.experiment.hardware import own_device, take_devices
from lit_crdp.runs import RunFolder, config_text, write_json
from tests import tiny


@pytest.fixture
def machine(monkeypatch):
    """Returns the sizes of the groups that were started."""

    def pretend(gpus, visible=None, **launch):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or ",".join(map(str, range(gpus))))
        monkeypatch.setenv("OMP_NUM_THREADS", "1")
        monkeypatch.setattr(ranks, "launch", Launch(**launch))
        monkeypatch.setattr(ranks, "start", (started := []).append)
        return started

    return pretend


@pytest.mark.parametrize(
    ("gpus", "launch", "hardware", "index"),
    [
        (4, {}, {"devices": [2]}, 2),
        (4, {"size": 2, "local_rank": 1}, {"devices": 2}, 1),
        (4, {"size": 2, "local_rank": 1}, {"devices": "3,2"}, 2),
        (4, {"size": 8, "nodes": 2, "local_rank": 3}, {"devices": "auto", "num_nodes": 2}, 3),
        (1, {"size": 8, "nodes": 2, "local_rank": 3}, {"devices": 4, "num_nodes": 2}, 0),  # --gpus-per-task
        (4, {"size": 3, "nodes": 2, "local_rank": 1}, {"devices": 1, "num_nodes": 3}, 1),
    ],
)
def test_each_rank_takes_its_own_gpu(machine, gpus, launch, hardware, index):
    assert machine(gpus, **launch) == []
    take_devices(hardware)
    assert own_device(hardware) == {"accelerator": "cuda", "devices": [index], "num_nodes": 1}


def test_each_mig_slice_gets_a_rank_though_cuda_counts_one(machine):
    started = machine(1, "MIG-a, MIG-b,MIG-c")
    take_devices({"devices": -1})
    keep_own_slice(2)
    assert (started, os.environ["CUDA_VISIBLE_DEVICES"]) == ([3], "MIG-c")


@pytest.mark.parametrize(
    ("launch", "hardware", "cause"),
    [
        ({}, {"devices": 3}, "asks for 3 GPUs, and this machine shows 2"),
        ({}, {"devices": 0}, "devices must be at least 1"),
        ({}, {"devices": "two"}, "must be a number, a list of GPUs or auto"),
        ({}, {"num_nodes": 2}, "2 nodes need srun or torchrun"),
        ({"size": 2, "nodes": 2}, {"devices": 2, "num_nodes": 2}, "2 tasks were started, but .* 2 x 2"),
    ],
)
def test_devices_that_are_not_there_are_named(machine, launch, hardware, cause):
    machine(2, **launch)
    with pytest.raises(UserError, match=cause):
        take_devices(hardware)


def test_a_strategy_that_would_start_processes_of_its_own_is_refused(tmp_path, capsys):
    assert main(tiny.fit_arguments(tmp_path, trainer__strategy="ddp_spawn")) == 2
    assert "must not spawn or fork" in capsys.readouterr().err


def test_ranks_of_one_machine_share_its_cores(machine, monkeypatch):
    machine(0)
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr(cores, "usable_cores", lambda: 16)
    monkeypatch.setattr(torch, "set_num_threads", (own := []).append)
    take_devices({"devices": 4})
    assert (own, os.environ["OMP_NUM_THREADS"]) == ([4], "4")


def test_a_finished_run_is_read_without_its_devices(tiny_run, capsys):
    folder = RunFolder(tiny_run)
    config = folder.config
    config["trainer"]["num_nodes"] = 2
    write_json(folder.inputs_path, folder.inputs | {"config": config})
    folder.config_path.write_text(config_text(config))
    assert main(["fit", "--config", folder.config_path, "--run_dir", tiny_run]) == 0
    assert "Certified accuracy" in capsys.readouterr().out
