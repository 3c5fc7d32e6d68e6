"""Certification of a user's own loaders, by a call or inside their own Trainer."""

import atexit
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from lightning import LightningModule, Trainer
from torch import nn
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

from lit_crdp import CertificationCallback, Noise, Noisy, certify
from lit_crdp.errors import UserError
from lit_crdp.experiment.ddp import close_process_group
from tests.tiny import ROOT

NOISE = Noise("gaussian", scale=0.1)
# In class order. Of the 41 inputs, the 30 that are 0.45 from the boundary are robust at 0.15.
INPUTS = (
    torch.tensor([0.05] * 15 + [0.45] * 5 + [0.55] * 6 + [0.95] * 15)[:, None]
    + torch.arange(41)[:, None] / 1e4
)
LABELS = (INPUTS[:, 0] > 0.5).long()


class Threshold(LightningModule):
    def __init__(self):
        super().__init__()
        self.unused = nn.Parameter(torch.zeros(()))

    def forward(self, inputs):
        return torch.cat([0.5 - inputs, inputs - 0.5], 1)

    def training_step(self, batch):
        return 0 * self.unused

    def validation_step(self, *batch):
        pass

    test_step = validation_step

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Records(IterableDataset):
    def __iter__(self):
        return ({"image": image, "label": int(label)} for image, label in zip(INPUTS, LABELS, strict=True))


@pytest.mark.parametrize(
    "source", [TensorDataset(INPUTS, LABELS), DataLoader(TensorDataset(INPUTS, LABELS), 7), Records()]
)
def test_a_stream_gives_the_certificates_of_its_tensors(source):
    model = Noisy(Threshold(), NOISE)
    whole, streamed = (
        certify(model, INPUTS, LABELS, samples=300, seed=1),
        certify(model, source, samples=300, seed=1),
    )
    assert streamed.counts.equal(whole.counts) and streamed.accuracy(0.15) == 30 / 41


def test_a_stream_is_read_as_the_work_goes_on():
    model, calls, seen = Noisy(Threshold(), NOISE), [], []
    model.network.register_forward_hook(lambda *_: calls.append(1))

    class Watching(IterableDataset):
        def __iter__(self):
            for _ in range(100):
                seen.append(len(calls))
                yield INPUTS[0]

    assert len(certify(model, DataLoader(Watching(), 8), samples=10)) == 100
    assert seen[0] < seen[40] < seen[-1]


def test_every_batch_is_checked():
    late = TensorDataset(torch.cat([INPUTS, -INPUTS]), LABELS.repeat(2))
    with pytest.raises(UserError, match="Pixels must lie"):
        certify(Noisy(Threshold(), NOISE), DataLoader(late, 8), samples=10)


def figures(images, devices=1, inputs=INPUTS, labels=LABELS, radius=0.15):
    callback = CertificationCallback(NOISE, [radius], images)
    quiet = dict.fromkeys(
        ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
    )
    trainer = Trainer(max_epochs=1, accelerator="cpu", devices=devices, callbacks=[callback], **quiet)
    loader = DataLoader(TensorDataset(inputs, labels), 4)
    trainer.fit(Threshold(), loader, loader)
    found = dict(trainer.callback_metrics)
    trainer.test(Threshold(), loader, verbose=False)
    return {name: float(value) for name, value in (found | trainer.callback_metrics).items()}, callback


def test_the_callback_logs_the_true_figures():
    found, _ = figures(None)
    expected = {"certified_accuracy_0.15": 30 / 41, "vote_accuracy": 1}
    assert found == pytest.approx(
        {f"{stage}_{name}": one for name, one in expected.items() for stage in ("val", "test")}
    )


def test_its_images_are_spread_over_the_loader():
    _, callback = figures(10)
    assert callback.certificates.labels.bincount().tolist() == [5, 5]


def test_nor_do_they_follow_a_pattern_within_batches():
    _, callback = figures(11, labels=torch.arange(41) % 2)
    assert callback.certificates.labels.unique().tolist() == [0, 1]


@pytest.mark.parametrize(
    ("mistake", "cause"), [({"inputs": INPUTS - 1}, "Pixels must lie"), ({"radius": 1}, "out of reach")]
)
def test_its_mistakes_are_named(mistake, cause):
    with pytest.raises(UserError, match=cause):
        figures(10, **mistake)


GLOO_THREADS = "Threads of gloo at exit:"


def test_on_two_devices_each_image_counts_once():
    printed = subprocess.run(
        [sys.executable, "-m", "tests.certification.test_streams"],
        cwd=ROOT,
        capture_output=True,
        text=True,
        check=True,
    )
    assert json.loads(printed.stdout.splitlines()[-1])["val_certified_accuracy_0.15"] == pytest.approx(
        30 / 41
    )
    assert f"{GLOO_THREADS} 0" in printed.stderr  # one that is left can abort its process


def thread_names():
    return [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]


if __name__ == "__main__":
    atexit.register(
        lambda: print(GLOO_THREADS, sum("gloo" in name for name in thread_names()), file=sys.stderr)
    )
    sys.stdout.write(json.dumps(figures(None, devices=2)[0]) + "\n")
    torch.distributed.barrier()
    close_process_group()
