"""Networks whose rows depend on each other get no certificate, and ordinary ones keep theirs."""

import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import dropout, group_norm

from lit_crdp import Noise, Noisy, certify
from lit_crdp.classifiers import Committee, Mixture
from lit_crdp.errors import NotCertifiable

NOISE = Noise("gaussian", scale=0.25)
DEPENDS, SHARES = "rest of its batch", "whole batch"


class Network(nn.Module):
    """A small network after `change`. With `masked`, that many classes get a logit of -1e4."""

    def __init__(self, change=lambda images: images, masked=0):
        super().__init__()
        self.change, self.masked = change, masked
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(256, 6))

    def forward(self, images):
        return self.layers(self.change(images)).masked_fill(torch.arange(6) < self.masked, -1e4)


def batch_statistics(images):
    return nn.functional.batch_norm(images, None, None, training=True)


def centred_and_noisy(images):
    return images - images.mean(0) + 0.1 * torch.randn_like(images)


def with_own_generator(change):
    generator = np.random.default_rng(0)
    return lambda images: change(images, generator)


def normal(generator, *shape):
    return torch.from_numpy(generator.normal(size=shape)).float()


def certified(network, noise=NOISE, images=3):
    return certify(Noisy(network, noise), torch.rand(images, 3, 32, 32), samples=50, seed=0)


DEPENDENT = {
    "centred and noisy": centred_and_noisy,
    "batch statistics": batch_statistics,
    "batch statistics and dropout": lambda images: dropout(batch_statistics(images)),
    "the batch's maximum": lambda images: images / images.max(),
    "the batch's minimum": lambda images: images - images.min(),
    "a faint mean": lambda images: dropout(images - 0.01 * images.mean()),
    "the last row": lambda images: images - images[-1],
    "mixed with the mirrored batch": lambda images: dropout(images + images.flip(0)),
    "the batch's size, under noise": lambda images: (
        images + (len(images) > 1) + torch.randn_like(images) / 99
    ),
    "the row's place, under noise": lambda images: (
        images + torch.arange(len(images)).view(-1, 1, 1, 1) + torch.randn_like(images) / 99
    ),
    "the batch's size": lambda images: images * (1 + 1 / len(images)),
    "a generator of its own": with_own_generator(
        lambda images, generator: images - images.mean(0) + 0.1 * normal(generator, *images.shape)
    ),
}
SHARING = {
    "a coin": lambda images: images if torch.rand(()) < 0.5 else -images,
    "a rare coin": lambda images: images if random.random() < 0.95 else -images,
    "a coin under dropout": lambda images: dropout(images if np.random.rand() < 0.5 else -images, 0.1),
    "the strength of the noise": lambda images: images + 4 * torch.rand(()) ** 4 * torch.randn_like(images),
    "a generator of its own": with_own_generator(
        lambda images, generator: images + normal(generator, 32, 32)
    ),
}
INDEPENDENT = {
    "plain": lambda images: images,
    "dropout": dropout,
    "each image standardised": lambda images: group_norm(images, 1),
    "each image's maximum": lambda images: images / images.amax((1, 2, 3), keepdim=True),
    "thresholded, then standardised": lambda images: (
        (ones := (images > 0.5).float()) / ones.std((1, 2, 3), keepdim=True)
    ),
    "rounding": lambda images: (images * 7).round() / 7,
    "shot noise": lambda images: torch.poisson(30 * images.abs()) / 30,
    "rare flips": lambda images: torch.where(torch.rand(len(images), 1, 1, 1) < 0.002, -images, images),
    "an unused draw": lambda images: images + 0 * torch.rand(()),
    "a generator of its own": with_own_generator(
        lambda images, generator: images + 0.1 * normal(generator, *images.shape)
    ),
}


@pytest.mark.parametrize("masked", [0, 1, 4])
@pytest.mark.parametrize("name", DEPENDENT)
def test_an_answer_may_not_depend_on_its_neighbours(name, masked):
    with pytest.raises(NotCertifiable, match=DEPENDS):
        certified(Network(DEPENDENT[name], masked))


@pytest.mark.parametrize("masked", [0, 1])
@pytest.mark.parametrize("name", SHARING)
def test_a_batch_may_not_share_a_draw(name, masked):
    with pytest.raises(NotCertifiable, match=f"{SHARES}|{DEPENDS}"):
        certified(Network(SHARING[name], masked))


@pytest.mark.parametrize("name", INDEPENDENT)
def test_networks_that_treat_each_image_by_itself_pass(name):
    assert certified(Network(INDEPENDENT[name], masked=1), images=1).samples.tolist() == [50]


@pytest.mark.parametrize("kind", [Mixture, lambda members, weights: Committee(members, weights, "weighted")])
def test_a_light_member_is_tested_too(kind):
    with pytest.raises(NotCertifiable, match=DEPENDS):
        certified(kind([Network(), Network(centred_and_noisy)], [0.999, 0.001]))
    assert len(certified(kind([Network(), Network(dropout)], [0.5, 0.5]))) == 3


def large(*layers):
    """For inputs on which the tests run with frozen layers."""
    last = nn.ReLU(), nn.Flatten(), nn.Linear(8 * 20 * 20, 8)
    return Noisy(nn.Sequential(nn.Conv2d(3, 8, 4, 4), *layers, *last), NOISE)


class Change(nn.Module):
    def __init__(self, change):
        super().__init__()
        self.forward = change


@pytest.mark.parametrize("name", ["centred and noisy", "a faint mean", "the last row", "the batch's size"])
def test_frozen_layers_hide_no_dependence(name):
    with pytest.raises(NotCertifiable, match=DEPENDS):
        certify(
            large(nn.BatchNorm2d(8), Change(DEPENDENT[name])), torch.rand(1, 3, 80, 80), samples=20, seed=0
        )


def test_a_batch_norm_on_large_inputs_passes_only_with_running_statistics():
    images = torch.rand(1, 3, 80, 80)
    assert len(certify(large(nn.BatchNorm2d(8)), images, samples=20, seed=0)) == 1
    with pytest.raises(NotCertifiable, match=DEPENDS):
        certify(large(nn.BatchNorm2d(8, track_running_stats=False)), images, samples=20, seed=0)


def test_a_network_may_not_seed_the_generator_of_the_noise():
    def keyed_shuffle(images):
        torch.manual_seed(7)
        return images[..., torch.randperm(32)]

    with pytest.raises(NotCertifiable, match="seeds torch"):
        certified(Network(keyed_shuffle))


def test_the_part_after_a_noisy_first_layer_is_tested():
    def network(norm):
        return nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.ReLU(), norm, nn.Flatten(), nn.Linear(256, 3))

    noise = Noise("gaussian", scale=0.25, placement="first_layer")
    with pytest.raises(NotCertifiable, match=DEPENDS):
        certified(network(nn.BatchNorm2d(4, track_running_stats=False)), noise)
    assert len(certified(network(nn.BatchNorm2d(4)), noise)) == 3


def test_under_clamped_noise_the_network_meets_pixels_alone():
    def strict(images):
        assert 0 <= images.min() <= images.max() <= 1
        return images

    clamped = Noise("laplace", scale=0.1, clamp=True)
    assert len(certified(Network(strict), clamped)) == 3
    with pytest.raises(NotCertifiable, match=DEPENDS):
        certified(Network(DEPENDENT["the batch's maximum"]), clamped)


def test_certifying_leaves_buffers_modes_and_generators_as_they_were():
    class Counting(Network):
        def __init__(self):
            super().__init__()
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, images):
            assert not self.training
            self.calls += 1
            return super().forward(images)

    network, states = Counting().train(), (random.getstate(), np.random.get_state()[1].tolist())
    model, images = Noisy(network, NOISE), torch.rand(2, 3, 32, 32)
    plain = certify(model, images, samples=50, seed=0)
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        assert certify(model, images, samples=50, seed=0).counts.equal(plain.counts)
    assert network.training and network.calls == 0
    assert (random.getstate(), np.random.get_state()[1].tolist()) == states
