"""The standard suite beside AutoAttack, on advertorch's PGD-trained LeNet at linf radius 0.3.

pip install --no-deps --target .peers torchattacks==3.5.1
PYTHONPATH=.peers python -m benchmarks.suite --device cuda
"""

import argparse
import time

import torch
from torchvision.datasets import MNIST

from lit_crdp.attacks import attack
from tests.conftest import DATA, LeNet

RADIUS = 0.3
# AutoAttack takes its images in batches: a size that stays in a CPU's cache, and one that fills a GPU.
PEER_BATCH = {"cpu": 128, "cuda": 1000}


def standard_suite(network, images, labels):
    return attack(network, images, labels, "linf", RADIUS).points


def autoattack(network, images, labels):
    from torchattacks import AutoAttack

    peer, size = AutoAttack(network, "Linf", RADIUS, "standard", seed=0), PEER_BATCH[images.device.type]
    return torch.cat([peer(*batch) for batch in zip(images.split(size), labels.split(size), strict=True)])


def compare_suites(device, images=1000):
    """{name: {"seconds", "robust_accuracy"}} on the first `images` test images. One judge scores both."""
    network, digits = LeNet().eval(), MNIST(DATA, train=False)
    network.load_state_dict(torch.load(DATA / "advertorch_lenet_adversarial.pt", "cpu", weights_only=True))
    inputs, labels = digits.data[:images].unsqueeze(1).to(device) / 255, digits.targets[:images].to(device)
    network.to(device)(
        inputs.clone().requires_grad_()
    ).sum().backward()  # neither pays for starting the device
    results = {}
    for name, method in (("lit_crdp", standard_suite), ("AutoAttack", autoattack)):
        started = time.perf_counter()
        points = method(network, inputs, labels)
        right = (network(points).argmax(1) == labels).sum().item()
        results[name] = {"seconds": time.perf_counter() - started, "robust_accuracy": right / images}
        assert (points - inputs).abs().max() <= RADIUS + 1e-6 and 0 <= points.min() <= points.max() <= 1
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--images", type=int, default=1000)
    for name, result in compare_suites(**vars(parser.parse_args())).items():
        print(f"{name:12}{result['seconds']:8.1f} s{result['robust_accuracy']:8.1%} robust")
