"""The speed table: product and peers side by side, in one run, on every kind of device here."""

import argparse

import torch

from benchmarks import certification, suite, training
from benchmarks.measure import Row


def attack_suite(device):
    images = 1000 if device == "cuda" else 250
    ours, peer = suite.compare_suites(device, images).values()
    cells = (f"{side['seconds']:.1f} s, {side['robust_accuracy']:.1%} robust" for side in (ours, peer))
    yield Row(
        f"Standard suite, {images:,} images",
        next(cells),
        f"AutoAttack {next(cells)}",
        peer["seconds"] / ours["seconds"],
    )


PARTS = {
    part.__name__: part
    for part in (
        certification.passes,
        certification.other_networks,
        certification.early_stopping,
        certification.memory,
        training.pgd,
        training.epoch,
        attack_suite,
    )
}


def main():
    devices = ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--devices", nargs="+", choices=devices, default=devices)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    for device in arguments.devices:
        name = (
            torch.cuda.get_device_name()
            if device == "cuda"
            else f"CPU, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"
        )
        print(f"\n{name}, torch {torch.__version__}\n")
        print(
            "| Work | lit_crdp | Beside | Ratio | Peak memory | Share of peak matrix rate |\n"
            + "|---" * 6
            + "|"
        )
        for part in arguments.parts:
            for row in PARTS[part](device):
                memory = "" if row.megabytes is None else f"{row.megabytes:,.0f} MB"
                share = "" if row.share_of_peak is None else f"{row.share_of_peak:.0%}"
                print(
                    f"| {row.work} | {row.ours} | {row.peer} | {row.ratio:.2f}x | {memory} | {share} |",
                    flush=True,
                )
    if "cuda" not in devices:
        print("\nGPU rows: not measured, since this machine has no CUDA device.")


main()
