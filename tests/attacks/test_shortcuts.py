"""Ways of saving time must find what the slow way finds."""

import pytest
import torch
from torch import nn

from lit_crdp.attacks import APGD, PGD, Goal, Square, attack, search
from lit_crdp.attacks.base import checked_victim
from lit_crdp.attacks.search import Search
from lit_crdp.errors import UserError
from lit_crdp.threat import NORMS, PIXELS, Ball
from tests.attacks.linear import half_space, image_task, truly_robust


@pytest.mark.parametrize("batch_rows", [64, 256, 1024])
def test_targets_that_share_a_batch_each_find_their_own_point(batch_rows):
    network, images, labels = image_task(classes=6, count=64)
    victim = checked_victim(network, images, labels, PIXELS, Goal(), 1)
    victim.rows, found = batch_rows, Search(victim, Ball(images, NORMS["linf"], 0.04), labels)
    with torch.no_grad():
        APGD(steps=10, loss="margin").apply(found, found.everyone, "float32")
        assert (network(found.points).argmax(1) != labels).equal(found.beaten)
    truth = truly_robust(network[1], images, labels, "linf", 0.04, boxed=True)
    assert found.beaten.equal(~truth) and 0 < truth.sum() < 64
    # Where none is wrong, the worst of all targets' points is kept: the corner with the largest margin.
    weight, bias = network[1].weight.detach(), network[1].bias.detach()
    slopes = weight[None] - weight[labels, None]
    corners = (images.flatten(1)[:, None] + 0.04 * slopes.sign()).clamp(0, 1)
    margins = ((slopes * corners).sum(2) + bias - bias[labels, None]).scatter(1, labels[:, None], -torch.inf)
    torch.testing.assert_close(found.error[truth].float(), margins.amax(1)[truth], atol=1e-4, rtol=0)


def test_looking_less_often_changes_no_point(monkeypatch):
    network, images, labels = image_task(classes=3, count=8)
    points = []
    for looks in (2, 1000):
        monkeypatch.setattr(search, "_MOST_LOOKS", looks)
        points.append(Square(radius=1e-4, steps=95)(network, images, labels, seed=0))
    assert points[0].equal(points[1]) and not points[0].equal(images)


class Switchable(nn.Module):
    """Adds noise of a learnt size, and says nothing about it."""

    def __init__(self):
        super().__init__()
        self.layer, self.scale, self.on = half_space([1.0, 1.0], -1), nn.Parameter(torch.zeros(())), True
        self.rows = []

    def forward(self, inputs):
        self.rows.append(len(inputs))
        return self.layer(inputs + self.on * self.scale * torch.randn_like(inputs))


def test_a_model_is_probed_again_once_it_changes():
    model, inputs, labels = Switchable(), torch.full((3, 2), 0.9, dtype=torch.float64), torch.ones(3).long()

    def passes():
        model.rows.clear()
        PGD(radius=0.1, steps=2, draws=5)(model, inputs, labels)
        return list(model.rows)

    assert len(passes()) > len(passes()) == 3
    nn.init.constant_(model.scale, 0.1)
    assert 3 * 5 in passes()
    model.on = False
    assert 3 * 5 not in passes()


def test_a_reported_accuracy_rests_on_a_new_probe():
    model, inputs, labels = Switchable(), torch.full((3, 2), 0.9, dtype=torch.float64), torch.ones(3).long()
    PGD(steps=1)(model, inputs, labels)
    model.scale.data += 0.1  # which torch does not count as a change
    assert attack(model, inputs, labels, suite=PGD(steps=1), samples=10).target == "draw"


def test_labels_are_checked_on_every_call():
    network, images, labels = image_task(classes=3, count=4)
    PGD(steps=1)(network, images, labels)
    with pytest.raises(UserError, match="between 0 and 2"):
        PGD(steps=1)(network, images, labels + 3)
