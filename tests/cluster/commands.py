"""Small commands whose work falls into several epochs or groups."""

from lit_crdp.runs import RunFolder
from tests import tiny

NETWORK = "tests.cluster.networks.Obedient"
ONE_TASK_A_NODE = ["--ntasks-per-node=1", "--cpus-per-task=1"]


def fit(run_dir, *more, epochs=3):
    return [*tiny.fit_arguments(run_dir, model__network=NETWORK, trainer__max_epochs=epochs), *more]


def certify(run_dir, *more):
    return ["certify", str(run_dir), "--trust", "--accelerator=cpu", "--images=135", *more]


def attack(run_dir, *more):
    effort = ["--attack=pgd", "--steps=2", "--samples=20", "--radius=0.5"]
    return ["attack", str(run_dir), "--trust", "--accelerator=cpu", "--images=270", *effort, *more]


def rows(run_dir):
    return {one.name: one.own_rows.to_csv() for one in RunFolder(run_dir).evaluations()}
