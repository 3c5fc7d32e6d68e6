"""A CUDA graph repeats the function that it captured, so a key must name all that the function depends on."""

import pytest
import torch

from lit_crdp import Mixture, attack
from lit_crdp.execution.graphs import Replayer
from tests.attacks.linear import image_task


@pytest.mark.parametrize(("norm", "radius", "mixed"), [("linf", 0.04, True), ("l1", 0.6, False)])
def test_keeping_the_first_function_of_each_key_changes_no_point(monkeypatch, norm, radius, mixed):
    network, images, labels = image_task(3, count=16)
    model = Mixture([network, image_task(3, count=1)[0]]) if mixed else network
    plain, kept = attack(model, images, labels, norm, radius), {}

    def replay(replayer, key, function, *inputs):
        return kept.setdefault((replayer, key, *(value.shape for value in inputs)), function)(*inputs)

    monkeypatch.setattr(Replayer, "__call__", replay)
    assert torch.equal(attack(model, images, labels, norm, radius).points, plain.points)
