"""Certification beside ART and the plain loop of most research code."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple
from unittest.mock import Mock, patch

import torch

from benchmarks import networks
from benchmarks.measure import Row, flops_of_a_pass, in_turns, peak_matrix_rate, timed
from benchmarks.networks import SIGMA
from lit_crdp import Noise, Noisy, certify, load
from lit_crdp.certification import Certification, Certifier
from lit_crdp.data import MNIST
from lit_crdp.execution import fast, frozen
from lit_crdp.experiment.config import resolve
from lit_crdp.experiment.fit import fit
from lit_crdp.networks import ResNet18
from tests.conftest import DATA, LeNet

# Title, constructor, shape of an input, images of a short job, and passes that time the plain loop.
OTHER_NETWORKS = {
    "lenet": ("a user's LeNet", LeNet, (1, 28, 28), 2000, 10_000),
    "resnet18": ("ResNet-18", partial(ResNet18, weights=None), (3, 32, 32), 20, 2500),
    "resnet110": ("CIFAR ResNet-110", networks.resnet110, (3, 32, 32), 40, 10_000),
    "vit": ("ViT", networks.vit, (3, 32, 32), 40, 10_000),
    "denoiser": ("a diffusion denoiser and ResNet-20", networks.denoised_resnet20, (3, 32, 32), 3, 1000),
}


@cache
def trained(machine):
    """CoherentCNN after two epochs on the whole of MNIST, and 200 test images."""
    device, run_dir = machine.device, f"runs/benchmark-{'rehearsal' if machine.rehearsal else machine.device}"
    options = f"--trainer.max_epochs 2 --certification.images 100 --trainer.accelerator {device}".split()
    if machine.rehearsal:
        options += ["--data.train_images", "640", "--certification.samples", "100"]
    options += ["--wandb.mode", "disabled"]
    fit(resolve(["--config", "mnist-quick", "--data.root", str(DATA), *options]), run_dir)
    test = MNIST(str(DATA)).split("test").sample(machine.size(200, 200, tiny=2))
    # In the layout that a peer's user would have.
    model = load(run_dir).to(device, memory_format=torch.contiguous_format)
    return model, *test.to(device).batch(slice(None))


@torch.no_grad()
def plain_loop(network, image, samples, batch_size):
    counts = torch.zeros(10, dtype=torch.long, device=image.device)
    for start in range(0, samples, batch_size):
        batch = image.repeat(min(batch_size, samples - start), 1, 1, 1)
        counts += network(batch + SIGMA * torch.randn_like(batch)).argmax(1).bincount(minlength=10)
    return counts.cpu()


def art(network, image, samples, batch_size):
    from art.estimators.certification.randomized_smoothing import PyTorchRandomizedSmoothing

    smoothed = PyTorchRandomizedSmoothing(
        network,
        torch.nn.CrossEntropyLoss(),
        image.shape,
        10,
        device_type="gpu" if image.is_cuda else "cpu",
        scale=SIGMA,
    )
    return smoothed.certify(image[None].cpu().numpy(), n=samples, batch_size=batch_size)


class Peer(NamedTuple):
    work: Callable
    passes: int

    def rate(self, device):
        return self.passes / timed(self.work, device, repeats=3).seconds


def at_best_batch_size(method, network, image, samples, sizes):
    device, repeats = image.device.type, 3 if image.is_cuda and method is plain_loop else 1
    method(network, image, sizes[0], sizes[0])
    works = [partial(method, network, image, samples, size) for size in sizes if size <= samples]
    return Peer(min(works, key=lambda work: timed(work, device, repeats, repeats > 1).seconds), samples)


def batch_sizes(machine):
    return machine.size((32, 64, 128, 256, 1000), (250, 1000, 2500, 10_000), tiny=(2,))


@cache
def peers_of_the_model(machine):
    model, images, _ = trained(machine)
    samples = machine.size(10_000, 10_000, tiny=2)
    return {
        name: at_best_batch_size(method, model.network, images[0], samples, batch_sizes(machine))
        for name, method in (("ART", art), ("plain loop", plain_loop))
    }


@cache
def peer_rates(machine):
    return {name: peer.rate(machine.device) for name, peer in peers_of_the_model(machine).items()}


def passes_row(machine, name, model, images, samples, peers):
    device = machine.device
    if not machine.rehearsal:
        certify(model, images[:2], samples=1000)
    works = [partial(certify, model, images, samples=samples), *(peer.work for peer in peers.values())]
    timing, *others = in_turns(works, device, rounds=machine.size(3, 3, tiny=1))
    rates = {
        name: peer.passes / other.seconds for (name, peer), other in zip(peers.items(), others, strict=True)
    }
    rate = len(images) * samples / timing.seconds
    share = rate * flops_of_a_pass(model.network, images) / peak_matrix_rate(device, timing.result.precision)
    beside = "; ".join(f"{name} {value:,.0f}/s" for name, value in rates.items())
    work = f"Noisy passes, {name} ({len(images)} x {samples:,})"
    return Row(work, f"{rate:,.0f}/s", beside, rate / max(rates.values()), timing.megabytes, share)


def long_job_row(machine, name, model, images, samples, peers):
    """A sample of a job of 10,000 images, which is long enough to be compiled."""
    device = machine.device
    start = timed(lambda: Certifier(model, images, Certification(samples), 0, 10_000), device)
    timing = timed(lambda: start.result.draw(images, 0), device, warm_ups=1)
    rate, peer = len(images) * samples / timing.seconds, peers["plain loop"].rate(device)
    peak = peak_matrix_rate(device, start.result.metadata.precision)
    return Row(
        f"Noisy passes, {name}, long job",
        f"{rate:,.0f}/s after {start.seconds:.0f} s of probing and compiling",
        f"plain loop {peer:,.0f}/s",
        rate / peer,
        timing.megabytes,
        rate * flops_of_a_pass(model.network, images) / peak,
    )


def passes(machine):
    model, images, _ = trained(machine)
    count, samples = machine.size((3, 10_000), (200, 100_000), tiny=(1, 2))
    for row in (passes_row, long_job_row) if machine.has_gpu_rows else (passes_row,):
        yield row(machine, "CoherentCNN", model, images[:count], samples, peers_of_the_model(machine))


def other_network(key, machine):
    """On a CPU, benchmarks.any_network has such rows."""
    if not machine.has_gpu_rows:
        return
    name, build, shape, *sizes = OTHER_NETWORKS[key]
    count, peer_samples, samples = (1, 2, 2) if machine.rehearsal else (*sizes, 10_000)
    torch.manual_seed(0)
    network, images = build().to(machine.device).eval(), torch.rand(count, *shape).to(machine.device)
    peer = at_best_batch_size(plain_loop, network, images[0], peer_samples, batch_sizes(machine))
    for row in (passes_row, long_job_row):
        yield row(machine, name, Noisy(network, Noise(scale=SIGMA)), images, samples, {"plain loop": peer})


def own_kernel(machine):
    """The device's hand-written kernels, beside the same job without them."""
    model, images, _ = trained(machine)
    count, samples = machine.size((1, 10_000), (200, 100_000), tiny=(1, 2))
    work = partial(certify, model, images[:count], samples=samples)

    def without():
        none = Mock(return_value={})
        with patch.multiple(fast, fusions=none, poolings=none), patch.object(frozen, "is_avx2", bool):
            work()

    ours, other = in_turns([work, without], machine.device, rounds=machine.size(3, 3, tiny=1))
    cells = f"{ours.seconds:.2f} s", f"without {other.seconds:.2f} s"
    yield Row("CoherentCNN's passes with the hand-written kernels", *cells, other.seconds / ours.seconds)


def to_accuracy_row(machine, radii, samples, with_loss):
    """The peers' cost is the same for every image and pass, so their time is scaled from 10,000 passes."""
    (model, images, labels), samples = trained(machine), 200 if machine.rehearsal else samples
    settings = {"samples": samples, "radii": radii, "bound": "one_class", "failure_probability": 0.05}
    run = partial(certify, model, images, labels, seed=0, **settings)
    early = timed(run, machine.device, *machine.size((1, 0), (3, 1), tiny=(1, 0)))
    name, rate = max(peer_rates(machine).items(), key=lambda peer: peer[1])
    ours, peer_seconds = (
        f"{early.seconds:.3g} s, {early.result.accuracy(0.5):.1%}",
        len(images) * samples / rate,
    )
    if with_loss:
        ours += f" (fixed n: {run(stop_early=False).accuracy(0.5):.1%})"
    work = f"Certified accuracy at {', '.join(map(str, radii))} ({len(images)} images, n = {samples:,})"
    return Row(work, ours, f"{name} {peer_seconds:.4g} s", peer_seconds / early.seconds, early.megabytes)


def early_stopping(machine):
    yield to_accuracy_row(machine, [0.5], 10_000, with_loss=machine.has_gpu_rows)
    yield to_accuracy_row(machine, [0.25, 0.5, 0.75, 1.0], 100_000, with_loss=machine.has_gpu_rows)


def memory(machine):
    model, images, _ = trained(machine)
    sizes = (10, 1000) if machine.rehearsal else (10**4, 10**6)
    few, many = (timed(partial(certify, model, images[:1], samples=n), machine.device) for n in sizes)
    ours, peer = f"{many.megabytes:,.0f} MB", f"n = {sizes[0]:,}: {few.megabytes:,.0f} MB"
    yield Row(f"Peak memory at n = {sizes[1]:,}", ours, peer, few.megabytes / many.megabytes, many.megabytes)
