"""A network that others trained and measured, at linf radius 0.3 on the first 1,000 test images."""

import pytest

from lit_crdp.attacks import PGD, attack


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
