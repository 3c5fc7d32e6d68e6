"""Small runs on the bundled digits, and the networks that they name by import path."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn

from lit_crdp.cli import main
from lit_crdp.cluster import ranks

ROOT = Path(__file__).parent.parent
NETWORK = "tests.tiny.Perceptron"
SETTINGS = {
    "config": "mnist-quick",
    "model.network": NETWORK,
    "model.optimizer.learning_rate": 0.01,
    "data.train_images": 640,
    "trainer.max_epochs": 2,
    "trainer.accelerator": "cpu",
    "certification.images": 70,
    "certification.samples": 200,
    "certification.validation_images": 20,
    "wandb.mode": "disabled",
}


class Perceptron(nn.Sequential):
    def __init__(self, classes=10):
        super().__init__(nn.Flatten(), nn.Linear(784, 24), nn.ReLU(), nn.Linear(24, classes))


class Constant(Perceptron):
    def forward(self, images):
        return super().forward(images) * 0 + torch.arange(10)


class Negated(Perceptron):
    def forward(self, images):
        return -super().forward(images)


class Exploding(Perceptron):
    """Sound in the checks before training, and NaN once it trains."""

    def forward(self, images):
        return super().forward(images) * (torch.nan if self.training else 1)


class Telling(Perceptron):
    """Saves the first training batch of each rank."""

    def forward(self, images):
        path = Path(os.environ["FIRST_BATCHES"], f"{ranks.rank}.pt")
        if self.training and not path.exists():
            torch.save(images, path)
        return super().forward(images)


def fit_arguments(run_dir, **changes):
    """Double underscores in a keyword stand for dots."""
    settings = SETTINGS | {key.replace("__", "."): value for key, value in changes.items()}
    return ["fit", f"--run_dir={run_dir}", *(f"--{key}={value}" for key, value in settings.items())]


def fit(run_dir, **changes):
    assert main(fit_arguments(run_dir, **changes)) == 0
    return json.loads((run_dir / "summary.json").read_text())


def command(name, run_dir, *arguments):
    return [name, str(run_dir), "--network", NETWORK, "--accelerator", "cpu", *map(str, arguments)]


def start(arguments, **options):
    return subprocess.Popen([sys.executable, "-m", "lit_crdp", *arguments], cwd=ROOT, text=True, **options)


def weights(run_dir, name="best"):
    state = torch.load(run_dir / "checkpoints" / f"{name}.ckpt", weights_only=True)["state_dict"]
    return torch.cat([value.flatten() for value in state.values()])
