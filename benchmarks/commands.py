"""Everything else that users wait for, at its usual size and at ten times that."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
from PIL import Image

from benchmarks.measure import timed
from lit_crdp import Committee, Mixture, Noise, Noisy, analyze, certify
from lit_crdp.data import MNIST, ImageFolder
from lit_crdp.networks import MLP, CoherentCNN


def command(*arguments, status=0):
    result = subprocess.run(
        [sys.executable, "-m", "lit_crdp", *map(str, arguments)], capture_output=True, text=True
    )
    assert result.returncode == status, result.stderr


def show(work, function, sizes=(None,)):
    cells = [f"{timed(partial(function, *[size] * bool(size)), 'cpu').seconds:.2f} s" for size in sizes]
    counts = " / ".join(f"{size:,}" for size in sizes if size)
    print(f"| {work.format(counts)} | {' | '.join(cells)} |{' |' * (2 - len(sizes))}", flush=True)


def main(folder):
    train = MNIST().split("train")
    for count in (500, 5000):
        for number, (pixels, label) in enumerate(zip(train.pixels[:count], train.labels, strict=False)):
            (folder / f"{count}/{label}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels[0].numpy()).resize((256, 256)).save(
                folder / f"{count}/{label}/{number}.jpg"
            )
    files, (images, labels) = sorted(folder.glob("500/*/*.jpg")), train.batch(slice(None))
    short = ["--trainer.max_epochs", 1, "--certification.images", 10]
    command("fit", "--config", "mnist-quick", "--run_dir", folder / "quick", *short)
    command("fit", "--config", "mnist-binary", "--run_dir", folder / "binary", *short)
    torch.manual_seed(0)  # the rounds of an analysis depend on the members
    mixture = Mixture([MLP(2, width=32) for _ in range(3)])
    ensemble = Noisy(Committee([CoherentCNN() for _ in range(5)]), Noise(scale=0.5))

    def read_folder(count):
        data = ImageFolder(str(folder / str(count)), image_size=64)
        return [data.split(name).to("cpu").batch(slice(None)) for name in ("train", "validation", "test")]

    print(f"| Work, on {torch.get_num_threads()} threads | Usual | Ten times |\n|---|---|---|")
    show("`fit --help`", partial(command, "fit", "--help"))
    show(
        "A misspelt setting", partial(command, "fit", "--config", "mnist-quick", "--model.drws", 2, status=2)
    )
    show("Reading a folder of {} JPEG files of 256 x 256", read_folder, (500, 5000))
    show(
        "`predict` on {} files, 10,000 samples each",
        lambda n: command("predict", folder / "quick", *files[:n], "--samples", 10_000),
        (1, 10),
    )
    show(
        "`certify` on {} images, 10,000 samples each",
        lambda n: command(
            "certify", folder / "quick", "--images", n, "--samples", 10_000, "--stop_early", "false"
        ),
        (3, 30),
    )
    show(
        "`attack` on {} images, CoherentCNN under noise",
        lambda n: command("attack", folder / "quick", "--images", n, "--radius", 0.5),
        (10, 100),
    )
    show(
        "`analyze` on {} images, three MLPs",
        lambda n: command("analyze", folder / "binary", "--images", n),
        (10, 100),
    )
    show(
        "`analyze(...)` in Python on {} images",
        lambda n: analyze(mixture, images[:n], labels[:n] % 2, "l2", 0.1, seed=0),
        (10, 100),
    )
    show(
        "`certify(...)` of five CoherentCNNs, {} passes",
        lambda n: certify(ensemble, images[:1], samples=n),
        (1000, 10_000),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
