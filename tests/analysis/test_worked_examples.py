"""The examples of Gnecco-Heredia et al. (2023), with values worked out by hand."""

import math
from itertools import permutations

import pytest
import torch
from pytest import approx

from lit_crdp import Mixture, analyze
from tests.analysis.toys import Rule, figure_1b


def analyze_figure_1b(weights):
    members, inputs, labels, pool, mass = figure_1b()
    return analyze(Mixture(members, weights), inputs, labels, norm="l2", radius=1.0, pool=pool, mass=mass)


def test_figure_1b():
    analysis = analyze_figure_1b([0.5, 0.5])
    assert analysis.member_risks.tolist() == approx([1 / 3, 1 / 3], abs=1e-12)
    assert analysis.joint.tolist() == [0, 0.5, 0.5, 0.5]
    assert analysis.gaps.tolist() == [0, 0, 0, 0.5]
    assert (analysis.risk, analysis.gap) == approx((1 / 4, 1 / 12), abs=1e-12)
    assert [analysis.threshold_risk(alpha) for alpha in (0, 0.49, 0.5, 0.99)] == approx([0.5, 0.5, 0, 0])
    assert analysis.best_threshold == 0.5
    assert analysis.verdict.helps
    assert analysis.verdict.margin == approx(1 / 12)


def test_figure_1b_with_unequal_weights():
    analysis = analyze_figure_1b([0.7, 0.3])
    assert (analysis.risk, analysis.gap) == approx((17 / 60, 1 / 20), abs=1e-12)
    assert analysis.optimal_weights.tolist() == approx([0.5, 0.5], abs=1e-9)
    assert analysis.optimal_risk == approx(1 / 4)


def test_three_classes_on_a_triangle():
    centres = torch.tensor([[0, 0], [1.9, 0], [0.95, 0.95 * math.sqrt(3)]])

    def first_ball_in(order):
        order = torch.tensor(order)
        return Rule(lambda x: order[(torch.cdist(x, centres[order]) <= 1).int().argmax(1)], classes=3)

    members = [first_ball_in(order) for order in permutations(range(3))]
    midpoints = (centres[:, None] + centres) / 2
    problem = (centres, torch.arange(3), "l2", 1.0, midpoints)
    analysis = analyze(Mixture(members), *problem)
    assert analysis.member_risks.tolist() == approx([2 / 3] * 6, abs=1e-12)
    assert analysis.gaps.tolist() == approx([1 / 6] * 3, abs=1e-12)
    assert (analysis.risk, analysis.optimal_risk) == approx((1 / 2, 1 / 2), abs=1e-9)
    assert analyze(Mixture([members[0], members[-1]]), *problem).risk == approx(1 / 2, abs=1e-12)
    # Theorem 4.1 fails for three classes: here no threshold does as well as the mixture.
    assert min(analysis.threshold_risks.values()) == approx(2 / 3)


@pytest.mark.parametrize("count", [2, 4])
def test_example_1_each_member_always_fails_but_never_together(count):
    directions = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])[:count]
    members = [Rule(lambda x, u=u: x @ u < 1) for u in directions]
    analysis = analyze(Mixture(members), torch.zeros(1, 2), [1], "l2", 1.0, pool=[directions])
    assert analysis.member_risks.tolist() == [1] * count
    assert (analysis.risk, analysis.gap) == (1 / count, 1 - 1 / count)


def test_example_2_nested_intervals_have_no_gap():
    members = [Rule(lambda x, r=r: x[:, 0].abs() <= r) for r in (1, 2, 3)]
    inputs = torch.tensor([[0], [1.25], [2.25], [4]])
    pool = inputs[:, None] + torch.tensor([[-0.5], [0.5]])
    mixture = Mixture(members, [0.2, 0.3, 0.5])
    analysis = analyze(mixture, inputs, [1, 1, 0, 0], "l2", 0.5, pool, mass=[0.25] * 4)
    assert analysis.joint.tolist() == approx([0, 0.2, 0.8, 0], abs=1e-12)
    assert analysis.gaps.tolist() == approx([0] * 4, abs=1e-12)
    assert [analysis.risk, *analysis.member_risks.tolist()] == approx([1 / 4] * 4, abs=1e-12)
    assert analysis.verdict.helps is False
