"""The parts of a sweep that need no database."""

import csv
import random

import optuna
import pandas as pd
import pytest
import torch

from lit_crdp.cluster.gpus import gpu_names
from lit_crdp.errors import UserError
from lit_crdp.runs import SweepFolder
from lit_crdp.sweep.devices import worker_environments
from lit_crdp.sweep.plan import Objective
from lit_crdp.sweep.results import chosen_from, pareto_front
from lit_crdp.sweep.space import Parameter
from tests.sweep.toy import toy_plan


def test_the_front_is_optunas_and_few_of_it_are_chosen():
    plan = toy_plan(objectives=[Objective("accuracy"), Objective("abstention_rate")])
    study, generator = optuna.create_study(directions=["maximize", "minimize"]), random.Random(0)
    for _ in range(200):
        accuracy = generator.randrange(20)
        study.add_trial(optuna.create_trial(values=[accuracy, accuracy + generator.randrange(6)]))
    front = pareto_front(plan, study.trials)
    expected = sorted({tuple(trial.values) for trial in study.best_trials}, reverse=True)
    assert [tuple(trial.values) for trial in front] == expected
    chosen = [study.trials[number] for number in chosen_from([trial.number for trial in front])]
    assert len(front) > len(chosen) == 5 and (chosen[0], chosen[-1]) == (front[0], front[-1])


def test_a_grid_trains_every_model_before_it_reuses_one():
    parameters = [Parameter("certification.vote_threshold", [0.5, 0.7]), Parameter("model.draws", [1, 2, 3])]
    assert {cell["model.draws"] for cell in toy_plan(parameters=parameters).grid[:3]} == {1, 2, 3}


@pytest.mark.parametrize(
    ("visible", "counted", "arguments", "devices"),
    [
        (None, 3, {}, ["0", "1", "2"]),
        ("6, 2", 2, {"per_gpu": 2}, ["6", "2", "6", "2"]),
        ("GPU-a,GPU-b", 2, {"workers": 3}, ["GPU-a", "GPU-b", "GPU-a"]),
        ("MIG-a,MIG-b,MIG-c", 1, {}, ["MIG-a", "MIG-b", "MIG-c"]),
        ("3,-1,4", 1, {}, ["3"]),
        ("0,1", 0, {"workers": 2}, ["", ""]),
        ("MIG-a,MIG-b", 0, {"workers": 1}, [""]),
    ],
)
def test_each_worker_sees_one_of_the_visible_devices(monkeypatch, visible, counted, arguments, devices):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: counted)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert [one["CUDA_VISIBLE_DEVICES"] for one in worker_environments(gpu_names(), **arguments)] == devices


@pytest.mark.parametrize("workers", [0, 10**6])
def test_the_number_of_workers_is_limited(workers):
    with pytest.raises(UserError, match="--workers must be at least 1 and at most 256"):
        worker_environments([], workers)


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    texts = ["=1+1", "+x", "-x", "@x", "'x", 'a,"b"\nc']
    folder = SweepFolder(tmp_path)
    folder.write_trials(pd.DataFrame({"reason": texts, "value": -1.5}))
    with folder.trials_path.open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["reason"][0] for row in rows] == [*"'''''a"]
    assert {row["value"] for row in rows} == {"-1.5"}
    assert folder.trials.reason.tolist() == texts
