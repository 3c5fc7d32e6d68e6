"""Ensembles inside a user's module, whose members' gradients cancel."""

import random

import pytest
import torch
from torch import nn

from lit_crdp import Committee, Mixture, attack, min_distance
from lit_crdp.attacks.hidden import doubts_about_members, reveal
from lit_crdp.networks import as_network
from tests.attacks.linear import half_space

AXES = torch.eye(2, dtype=torch.float64)
ORIGIN, LABEL = torch.zeros(1, 2, dtype=torch.float64), torch.zeros(1, dtype=torch.long)


def members():
    """Behind halving, an l2 radius of 2 fools two of them together, and no more."""
    axes = (AXES[0], -AXES[0], AXES[1], -AXES[1])
    return [half_space((size * axis).tolist(), -0.6 * size) for size, axis in enumerate(axes, 1)]


class Own(nn.Module):
    def __init__(self, parts, combine):
        super().__init__()
        self.parts, self.combine = parts, combine

    def forward(self, inputs):
        return self.combine(self.parts, inputs / 2)


def majority(parts, inputs):
    return sum(nn.functional.one_hot(part(inputs).argmax(1), 2) for part in parts).double()


def for_each_row(parts, inputs):
    logits = torch.stack([part(inputs) for part in parts])
    return logits[torch.randint(len(parts), (len(inputs),)), torch.arange(len(inputs))]


MIXTURES = {
    "ours": lambda: Own(Mixture(members()), lambda mixture, inputs: mixture(inputs) + 1),
    "for each row": lambda: Own(nn.ModuleList(members()), for_each_row),
    "for each call, from a list": lambda: Own(members(), lambda parts, x: random.choice(parts)(x)),
}


@pytest.mark.parametrize("name", MIXTURES)
def test_a_hidden_mixture_is_attacked_as_ours_is(name):
    random.seed(0)
    result = attack(MIXTURES[name](), ORIGIN, LABEL, "l2", 2.0, box=None, draws=2)
    assert result.robust_accuracy == pytest.approx(0.5, abs=0.05)
    assert result.clean_accuracy == 1
    assert ["own way" in doubt for doubt in result.doubts] == [True] * (name != "ours")


@pytest.mark.parametrize("ours", [True, False])
def test_a_hidden_majority_is_attacked_through_its_members(ours):
    voters = members()[:3]
    committee = Own(Committee(voters, vote="hard"), lambda vote, inputs: vote(inputs))
    model = committee if ours else Own(nn.ModuleList(voters), majority)
    result = attack(model, ORIGIN, LABEL, "l2", 1.75, box=None)
    assert (result.robust_accuracy, result.fooled_by, len(result.doubts)) == (0, ["members"], 1 - ours)
    assert not any("forward" in vars(voter) for voter in voters)


def test_a_hidden_majority_has_the_distance_of_its_members():
    found = min_distance(Own(members()[:3], majority), ORIGIN, LABEL, box=None)
    assert found.item() == pytest.approx(1.2 * 2**0.5, rel=0.02)


@torch.no_grad()
def test_layers_that_follow_the_logits_are_no_ensemble():
    inner = nn.Sequential(nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3))
    assert (
        reveal(nn.Sequential(inner, nn.BatchNorm1d(3), nn.Linear(3, 3)).eval(), torch.rand(8, 3), 3) is None
    )
    assert reveal(Committee([inner, nn.Linear(3, 3)]), torch.rand(8, 3), 3) is None


class Batched(nn.Module):
    """Three members in one layer. `score` gives their logits, shaped (members, rows, classes)."""

    def __init__(self, score, combine, classes=4):
        super().__init__()
        self.weight, self.score, self.combine = nn.Parameter(torch.randn(3, classes, 16)), score, combine

    def forward(self, images):
        return self.combine(self.score(self.weight, images.flatten(1)))


def grouped(weight, inputs):
    outputs = nn.functional.conv1d(inputs.repeat(1, 3)[..., None], weight.flatten(0, 1)[..., None], groups=3)
    return outputs.reshape(len(inputs), 3, -1).transpose(0, 1)


def by_einsum(weight, inputs):
    return torch.einsum("mcd,nd->mnc", weight, inputs)


def soft(logits):
    return sum(one.softmax(1) * share for one, share in zip(logits, (0.6, 0.3, 0.1), strict=True))


def hard(logits):
    return nn.functional.one_hot(logits.argmax(2), 4).sum(0).float()


def for_each_call(logits):
    return logits[random.randrange(3)]


def drawn_under_noise(logits):
    rows = torch.arange(logits.shape[1])
    return (logits + torch.randn_like(logits))[torch.randint(3, rows.shape), rows]


SCORES = {
    "einsum": by_einsum,
    "grouped": grouped,
    "vmap": lambda weight, inputs: torch.vmap(lambda one: inputs @ one.T)(weight),
}
IMAGES = torch.rand(8, 1, 4, 4, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def is_marked(model, classes=4):
    return bool(doubts_about_members(as_network(model, IMAGES), IMAGES, classes))


@pytest.mark.parametrize("combine", [soft, hard, for_each_call, drawn_under_noise])
@pytest.mark.parametrize("score", SCORES)
def test_members_in_one_layer_are_marked(score, combine):
    assert is_marked(Batched(SCORES[score], combine))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_members_in_one_graph_are_marked():
    parts = nn.ModuleList(nn.Sequential(nn.Flatten(), nn.Linear(16, 4)) for _ in range(2))
    model = Own(parts, lambda parts, images: sum(part(images).softmax(1) for part in parts).log()).eval()
    traced, labels = torch.jit.trace(model, IMAGES), model(IMAGES).argmax(1)
    assert is_marked(torch.jit.freeze(traced)) and is_marked(torch.export.export(model, (IMAGES[:2],)))
    assert ["not modules" in doubt for doubt in attack(traced, IMAGES, labels, "linf", 1.0).doubts] == [True]


def test_members_with_one_logit_are_marked():
    assert is_marked(Batched(by_einsum, lambda logits: logits.sigmoid().mean(0), classes=1), classes=2)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "combine",
    [
        lambda logits: logits.mean(0),  # as in global average pooling of class maps
        lambda logits: logits.amax(0).softmax(1),
        lambda logits: (logits[0] + 0.05 * logits[1]).log_softmax(1),
        lambda logits: logits.softmax(2)[0],  # as with auxiliary heads, or a head on every token
        lambda logits: (logits + torch.randn_like(logits)).sum(0),
    ],
)
def test_networks_that_count_no_votes_are_not_marked(combine, classes):
    assert not is_marked(Batched(by_einsum, combine, classes), classes)
