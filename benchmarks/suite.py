"""The standard suite beside AutoAttack on networks that others trained, and how far its seeds differ.

pip install --no-deps --target .peers -r benchmarks/peers.txt
PYTHONPATH=.peers python -m benchmarks.suite --cases lenet-linf seeds
"""

import argparse
import logging
from functools import partial
from unittest.mock import patch

import torch

from benchmarks.outside_models import kept, task, timed
from lit_crdp.attacks import attack
from lit_crdp.attacks.stage import Stage
from lit_crdp.execution import keep_freed_memory
from lit_crdp.threat import NORMS

CASES = {  # model, norm, radius and images
    "lenet-linf": ("lenet", "linf", 0.3, 100),
    "lenet-l2": ("lenet", "l2", 1.0, 100),
    "resnet-linf": ("resnet", "linf", 1 / 255, 64),
    "resnet-l2": ("resnet", "l2", 0.1, 64),
    "masked": ("masked", "linf", 0.3, 50),
}
# AutoAttack takes its images in batches: a size that stays in a CPU's cache, and one that fills a GPU.
PEER_BATCH = {"cpu": 128, "cuda": 1000}


def standard_suite(network, images, labels, norm, radius):
    return attack(network, images, labels, norm, radius).points


class _Matched(Exception):
    """Carries the points of a suite that is no longer behind."""


def suite_until(accuracy, network, images, labels, norm, radius):
    """The standard suite, stopped after the first attack that leaves at most this accuracy."""
    run = Stage._gains

    def watched(stage, search, *arguments):
        gained = run(stage, search, *arguments)
        if search.victim.model is network and search.right.mean() <= accuracy:
            raise _Matched(search.points)
        return gained

    try:
        with patch.object(Stage, "_gains", watched):
            return standard_suite(network, images, labels, norm, radius)
    except _Matched as matched:
        return matched.args[0]


def autoattack(network, images, labels, norm, radius):
    from torchattacks import AutoAttack

    peer = AutoAttack(network, norm.capitalize(), radius, "standard", seed=0)
    size = PEER_BATCH[images.device.type]
    return torch.cat([peer(*batch) for batch in zip(images.split(size), labels.split(size), strict=True)])


def measured(method, case, device, count):
    """One judge scores both sides."""
    model, norm, radius, usual = CASES[case]
    network, images, labels = task(model, count or usual, device)
    points, seconds = timed(partial(method, network, images, labels, norm, radius), device)
    assert NORMS[norm].length(points - images).max() <= radius + 1e-5
    assert 0 <= points.min() <= points.max() <= 1
    right = network(points).argmax(1) == labels
    return {"seconds": seconds, "robust_accuracy": right.double().mean().item()}


def compare_suites(device, images=None, case="lenet-linf", keep=None):
    """{name: {"seconds", "robust_accuracy"}}"""
    peer = partial(measured, autoattack, case, device, images)
    results = {
        "lit_crdp": measured(standard_suite, case, device, images),
        "AutoAttack": kept(keep, f"AutoAttack-{case}-{device}-{images}", peer),
    }
    if case == "masked":  # where the suite goes on with long attacks, since it doubts the gradients
        until = partial(suite_until, results["AutoAttack"]["robust_accuracy"])
        results["until level"] = measured(until, case, device, images)
    return results


def compare_seeds(device, images):
    """On the LeNet at l2 radius 1, whose training flattened it around its inputs."""
    problem, robust = task("lenet", images or 200, device), []
    for seed in range(4):
        result, seconds = timed(partial(attack, *problem, "l2", 1.0, seed=seed), device)
        robust.append(result.robust)
        print(f"seed {seed}: {result.robust_accuracy:.1%} robust, {seconds:.1f} s", flush=True)
    print(f"all four: {torch.stack(robust).amin(0).mean():.1%} robust")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", nargs="+", choices=[*CASES, "seeds"], default=list(CASES))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--images", type=int)
    parser.add_argument("--keep", metavar="FOLDER", help="store AutoAttack's results here, and reuse them")
    given = parser.parse_args()
    logging.disable(logging.WARNING)
    keep_freed_memory()
    for case in given.cases:
        if case == "seeds":
            compare_seeds(given.device, given.images)
            continue
        for name, result in compare_suites(given.device, given.images, case, given.keep).items():
            print(
                f"{case:13}{name:12}{result['seconds']:8.1f} s{result['robust_accuracy']:8.1%} robust",
                flush=True,
            )
