"""PGD, and an epoch of PGD mixing, beside torchattacks."""

import tempfile
from contextlib import suppress
from functools import partial

import torch
from lightning import LightningModule, Trainer
from torch.utils.data import DataLoader, TensorDataset

from benchmarks.certification import trained
from benchmarks.measure import Row, flops_of_a_pass, in_turns, peak_matrix_rate, timed
from lit_crdp import PGD
from lit_crdp.data import MNIST
from lit_crdp.errors import Collapsed
from lit_crdp.execution import native_precision
from lit_crdp.experiment.config import resolve_settings
from lit_crdp.experiment.fit import fit
from lit_crdp.networks import CoherentCNN
from lit_crdp.runs import RunFolder
from tests.conftest import DATA

RADIUS, STEPS, STEP_SIZE, RATIO, BATCH_SIZE = 0.3, 40, 2 / 255, 0.3, 64


def peer_attack(network):
    import torchattacks

    return torchattacks.PGD(network, RADIUS, STEP_SIZE, STEPS)


def pgd(machine):
    device = machine.device
    network, test = trained(machine)[0].network, MNIST(str(DATA)).split("test").to(device)
    for size in machine.size((64,), (64, 1000), tiny=(1,)):
        batch = test.batch(slice(size))
        works = (
            partial(PGD("linf", RADIUS, STEPS, STEP_SIZE), network, *batch),
            partial(peer_attack(network), *batch),
        )
        in_turns(works, device, rounds=machine.size(1, 3, tiny=1))  # warming up, with the capture of a graph
        ours, peer = in_turns(works, device, rounds=machine.size(9, 9, tiny=1))
        rate = 2 * STEPS * size * flops_of_a_pass(network, batch[0]) / ours.seconds
        yield Row(
            f"PGD-40, batch {size:,}",
            f"{1000 * ours.seconds:.1f} ms",
            f"torchattacks {1000 * peer.seconds:.1f} ms",
            peer.seconds / ours.seconds,
            ours.megabytes,
            rate / peak_matrix_rate(device, native_precision(torch.device(device))),
        )


class PlainModule(LightningModule):
    def __init__(self):
        super().__init__()
        self.network = CoherentCNN()

    def on_fit_start(self):
        self.attack = peer_attack(self.network)

    def training_step(self, batch):
        (images, labels), attacked = batch, round(RATIO * len(batch[0]))
        images = torch.cat([self.attack(images[:attacked], labels[:attacked]), images[attacked:]])
        return torch.nn.functional.cross_entropy(self.network(images), labels)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def epoch(machine):
    """Ours is a run's first epoch, with its warm-up and validation. The peer's is scaled from 100 steps."""
    if not machine.has_gpu_rows:
        return
    device, count = machine.device, BATCH_SIZE if machine.rehearsal else None
    attack = {"norm": "linf", "radius": RADIUS, "steps": STEPS, "step_size": STEP_SIZE}
    settings = [
        ("data", "MNIST"),
        ("data.root", str(DATA)),
        ("data.train_images", count),
        ("certification.images", 10),
        ("wandb.mode", "disabled"),
        ("model", "Adversarial"),
        ("model.attack", attack),
    ]
    with tempfile.TemporaryDirectory() as run_dir:
        config = resolve_settings([*settings, ("trainer.max_epochs", 1)])
        with suppress(Collapsed):  # as a rehearsal's single step may leave it
            fit(config, run_dir)
        seconds = RunFolder(run_dir).metrics.seconds[0]
    images = MNIST(str(DATA)).split("train").sample(count)
    loader = DataLoader(TensorDataset(*images.batch(slice(100 * BATCH_SIZE))), BATCH_SIZE, shuffle=True)
    quiet = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    peer = timed(lambda: Trainer(max_epochs=1, devices=1, **quiet).fit(PlainModule(), loader), device).seconds
    peer *= len(images) / len(loader.dataset)
    work = "One epoch of fit, PGD-40 on 30% of each batch"
    yield Row(work, f"{seconds:.1f} s", f"Lightning and torchattacks {peer:.1f} s", peer / seconds)
