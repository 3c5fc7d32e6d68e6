import os
import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

# W&B must reach nothing but loopback, whoever is logged in on this machine.
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_BASE_URL"] = "http://127.0.0.1:9"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["WANDB__STATS_COREWEAVE_METADATA_BASE_URL"] = "http://127.0.0.1:9"

pytest_plugins = ["tests.report.wandb_server", "tests.sweep.postgres"]

DATA = Path(os.environ.get("LIT_CRDP_TEST_DATA", Path(__file__).parent.parent / "data"))


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if "gpu" in item.keywords:
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def seed():
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def outside_file():
    """The path of a file that the project does not ship. Skips the test where it is absent."""

    def find(name):
        if not (DATA / name).exists():
            pytest.skip(f"needs {DATA / name}")
        return DATA / name

    return find


@pytest.fixture(scope="session")
def mnist_test(outside_file):
    from torchvision.datasets import MNIST

    digits = MNIST(outside_file("MNIST").parent, train=False)
    return digits.data.unsqueeze(1) / 255, digits.targets


class LeNet(nn.Module):
    """The network of advertorch's PGD-trained weights, written as users write theirs."""

    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 32, 3, padding=1), nn.Conv2d(32, 64, 3, padding=1)
        self.linear1, self.linear2 = nn.Linear(3136, 200), nn.Linear(200, 10)

    def forward(self, images):
        features = torch.max_pool2d(self.conv1(images).relu(), 2)
        features = torch.max_pool2d(self.conv2(features).relu(), 2)
        return self.linear2(self.linear1(features.flatten(1)).relu())


@pytest.fixture
def outside_lenet(outside_file):
    network = LeNet()
    path = outside_file("advertorch_lenet_adversarial.pt")
    network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    return network.eval()


@pytest.fixture(scope="session")
def finished_tiny_run(tmp_path_factory):
    from tests import tiny

    run_dir = tmp_path_factory.mktemp("runs") / "tiny"
    tiny.fit(run_dir)
    return run_dir


@pytest.fixture
def tiny_run(finished_tiny_run, tmp_path):
    """A finished CRDP run that a test may change."""
    return shutil.copytree(finished_tiny_run, tmp_path / "tiny")
