import itertools
import math

import pytest
import torch
from torch import nn

from lit_crdp.attacks import PGD, LatticeClimber, attack, robust_accuracy
from lit_crdp.classifiers import Committee, Mixture, answers
from tests.attacks.linear import half_space, linear


def points(*rows):
    return torch.tensor(rows, dtype=torch.float64)


def risks(model, inputs, labels, radius=1.0, **options):
    result = attack(model, inputs, torch.tensor(labels), "l2", radius, box=None, **options)
    return pytest.approx((1 - result.robust).tolist())


def grid_of_ball(norm):
    """A fine grid on the unit ball of the plane, with its edge."""
    angles = torch.linspace(0, 2 * math.pi, 721, dtype=torch.float64)
    edge = torch.stack([angles.cos(), angles.sin()], 1)
    edge /= torch.linalg.vector_norm(edge, {"l1": 1, "l2": 2, "linf": math.inf}[norm], dim=1, keepdim=True)
    return (torch.linspace(0, 1, 25, dtype=torch.float64)[:, None, None] * edge).flatten(0, 1)


def random_members(count, classes):
    return [linear(torch.randn(classes, 2), torch.randn(classes)) for _ in range(count)]


@pytest.mark.parametrize(
    ("norm", "count", "classes"), [("l2", 2, 2), ("l2", 7, 2), ("linf", 5, 2), ("l1", 4, 2), ("l2", 4, 3)]
)
def test_mixtures_of_linear_classifiers_match_brute_force(norm, count, classes):
    members, weights = random_members(count, classes), torch.rand(count).softmax(0).double()
    inputs = 1.5 * torch.randn(100, 2, dtype=torch.float64)
    labels = sum(member(inputs).softmax(1) for member in members).argmax(1)
    grid = inputs[:, None] + grid_of_ball(norm)
    right = sum(w * (m(grid).argmax(-1) == labels[:, None]) for w, m in zip(weights, members, strict=True))
    found = robust_accuracy(Mixture(members, weights), inputs, labels, norm=norm, radius=1.0, box=None)
    assert found == pytest.approx(right.amin(1).mean().item(), abs=0.005)


@pytest.mark.parametrize(
    "vote", [{"vote": "hard"}, {"vote": "soft"}, {"vote": "threshold", "member_threshold": 0.5}]
)
def test_committees_match_brute_force(vote):
    committee = Committee(random_members(5, 3), **vote)
    inputs = 2 * torch.randn(100, 2, dtype=torch.float64)
    labels = answers(committee, committee(inputs)).clamp_min(0)
    grid = (inputs[:, None] + 0.5 * grid_of_ball("l2")[::7]).flatten(0, 1)
    with torch.no_grad():
        brute_force = (answers(committee, committee(grid)).reshape(100, -1) == labels[:, None]).all(1)
    result = attack(committee, inputs, labels, "l2", 0.5, box=None)
    assert result.robust_accuracy <= brute_force.double().mean() + 0.01
    assert torch.equal(result.robust == 1, answers(committee, committee(result.points)) == labels)


def test_the_climber_finds_what_the_expected_loss_misses():
    """Two members pull in opposite directions, and a third can be fooled together with one of them."""
    axes = torch.eye(50, dtype=torch.float64)
    members = [half_space(direction.tolist(), -0.6) for direction in (axes[0], -axes[0], axes[1])]
    members.append(half_space((-axes[1]).tolist(), -0.6))
    mixture, origin = Mixture(members, [0.25] * 4), torch.zeros(1, 50, dtype=torch.float64)
    assert risks(mixture, origin, [0], suite=PGD(random_start=False)) == [0]
    assert risks(mixture, origin, [0], suite=LatticeClimber()) == [0.5]


def test_figure_1b():
    members = [half_space([side * 0.825, 0.565132728], 0.536876091) for side in (1, -1)]
    inputs, labels = points((0, 1), (-2.7, 1.1), (2.7, 1.1), (0, -2)), [1, 0, 0, 0]
    assert risks(Mixture(members), inputs, labels) == [0, 0.5, 0.5, 0.5]
    assert risks(Mixture(members, [0.7, 0.3]), inputs, labels) == [0, 0.3, 0.7, 0.7]
    threshold = {"target": "vote", "vote_threshold": 0.5, "positive_class": 1}
    assert risks(Mixture(members), inputs, labels, **threshold) == [0, 0, 0, 0]
    assert risks(Mixture(members), inputs, labels, **threshold | {"vote_threshold": 0.4}) == [0, 1, 1, 1]


CORNERS = points((0, 0), (1.9, 0), (0.95, 0.95 * math.sqrt(3)))


class FirstBall(nn.Module):
    """The first class in `order` whose ball holds the input. It has no gradient."""

    def __init__(self, order):
        super().__init__()
        self.rank = 3.0 - torch.tensor(order).argsort()

    def forward(self, inputs):
        return (torch.cdist(inputs.detach(), CORNERS) <= 1 + 1e-9) * self.rank.double()


def test_three_classes_without_gradients():
    mixture = Mixture([FirstBall(order) for order in itertools.permutations(range(3))])
    assert risks(mixture, CORNERS, [0, 1, 2]) == [0.5, 0.5, 0.5]


def test_members_that_each_fail_at_one_point():
    members = [half_space([-x, -y], 1.0) for x, y in ((1, 0), (-1, 0), (0, 1), (0, -1))]
    assert risks(members[0], points((0, 0)), [1]) == [1]
    assert risks(Mixture(members), points((0, 0)), [1]) == [0.25]


class Interval(nn.Module):
    def __init__(self, reach):
        super().__init__()
        self.reach = reach

    def forward(self, inputs):
        return torch.cat([inputs.abs() - self.reach, torch.zeros_like(inputs)], 1)


def test_nested_intervals():
    mixture = Mixture([Interval(reach) for reach in (1, 2, 3)], [0.2, 0.3, 0.5])
    assert risks(mixture, points([0], [1.25], [2.25], [4]), [1, 1, 0, 0], radius=0.5) == [0, 0.2, 0.8, 0]


def test_a_mixture_of_mixtures_is_exact():
    always, never = half_space([0, 0], 1.0), half_space([0, 0], -1.0)
    nested = Mixture([Mixture([always, never], [0.3, 0.7]), never, always], [0.5, 0.5, 0])
    assert risks(nested, points((0, 0)), [1]) == [0.85]
