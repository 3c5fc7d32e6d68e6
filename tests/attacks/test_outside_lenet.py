"""A network that others trained and measured, at linf radius 0.3 on the first 1,000 test images."""

import pytest

from lit_crdp.attacks import PGD, Funnel, attack
from tests.attacks.linear import distances


def test_pgd_matches_torchattacks_and_the_suite_beats_it(outside_lenet, mnist_test):
    images, labels = (part[:1000] for part in mnist_test)
    points = PGD("linf", 0.3, steps=40, step_size=0.01, random_start=False)(outside_lenet, images, labels)
    logits = outside_lenet(points).detach()
    assert (logits.argmax(1) == labels).sum().item() == pytest.approx(920, abs=3)

    # To save minutes, only the weakest images meet the suite, and all others count as robust.
    weakest = logits.log_softmax(1).gather(1, labels[:, None]).flatten().argsort()[:136]
    result = attack(outside_lenet, images[weakest], labels[weakest], "linf", 0.3)
    assert (result.points - images[weakest]).abs().max() <= 0.3 + 1e-6
    assert 1000 - (outside_lenet(result.points).argmax(1) != labels[weakest]).sum() <= 888


@pytest.mark.parametrize(("norm", "radius", "autoattack"), [("l1", 10.0, 15), ("l2", 2.0, 53)])
def test_other_norms_do_better_than_apgd_of_autoattack(outside_lenet, mnist_test, norm, radius, autoattack):
    """`autoattack` is how many of 64 images withstood 100 steps of pyautoattack 0.2.0's APGD-CE."""
    images, labels = (part[:64] for part in mnist_test)
    result = attack(outside_lenet, images, labels, norm, radius, suite=Funnel(steps=40))
    assert result.robust.sum() <= autoattack / 3
    assert distances(result.points, images, norm).max() <= radius * (1 + 1e-5)
