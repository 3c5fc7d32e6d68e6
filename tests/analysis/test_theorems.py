"""The theorems of Gnecco-Heredia et al. (2023) on random classifiers, against exact fractions."""

from fractions import Fraction
from itertools import pairwise, product

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from lit_crdp import Mixture, analyze, derandomize
from lit_crdp.analysis import Verdict
from lit_crdp.classifiers import union_of_intersections
from tests.analysis.toys import Rule

EXAMPLES, BALL = 5, 3
quickly = settings(max_examples=40, deadline=None, derandomize=True, database=None)


class Problem:
    """Inputs are integers, the ball is the two neighbours, and each member is a table of labels."""

    def __init__(self, seed, parts, classes):
        random = np.random.default_rng(seed)
        self.labels = random.integers(classes, size=EXAMPLES)
        shape = (len(parts), EXAMPLES, BALL)
        self.table = np.where(
            random.random(shape) < 0.6, self.labels[:, None], random.integers(classes, size=shape)
        )
        self.weights = [Fraction(part, sum(parts)) for part in parts]
        self.members = [
            Rule(lambda x, row=row: row.flatten()[x[:, 0].long()], classes)
            for row in torch.tensor(self.table)
        ]
        self.mixture = Mixture(self.members, self.weights)
        self.points = torch.arange(float(EXAMPLES * BALL)).reshape(EXAMPLES, BALL, 1)

    def analyze(self, model):
        return analyze(
            model, self.points[:, 1], self.labels, "linf", 1.0, self.points, [1 / EXAMPLES] * EXAMPLES
        )

    def risk(self, weights):
        wrong = self.table != self.labels[:, None]
        fooled = [
            [sum(w for w, errs in zip(weights, point, strict=True) if errs) for point in ball]
            for ball in wrong.transpose(1, 2, 0)
        ]
        return sum(map(max, fooled)) / EXAMPLES

    def risk_of(self, classifier):
        answers = classifier(self.points.flatten(0, 1)).argmax(1).reshape(EXAMPLES, BALL).numpy()
        return (answers != self.labels[:, None]).any(1).mean()


def problems(classes=(2, 3, 4), most_members=5):
    parts = st.lists(st.integers(0, 7), min_size=1, max_size=most_members).filter(any)
    return st.builds(Problem, st.integers(0, 2**32), parts, st.sampled_from(classes))


@quickly
@given(problems())
def test_theorems_3_1_and_3_2_risk_is_the_mean_member_risk_less_the_gap(problem):
    analysis = problem.analyze(problem.mixture)
    member_risks = [problem.risk_of(member) for member in problem.members]
    mean_risk, risk = float(np.dot(problem.weights, member_risks)), float(problem.risk(problem.weights))
    assert analysis.member_risks.tolist() == approx(member_risks)
    assert (analysis.risk, analysis.gap) == approx((risk, mean_risk - risk))
    assert analysis.gaps.min() >= -1e-12
    assert analysis.verdict.helps == (analysis.gap > mean_risk - min(member_risks) + 1e-9)  # Corollary 3.1


@quickly
@given(problems(classes=[2]))
def test_theorem_4_1_risk_is_the_area_under_the_threshold_risks(problem):
    analysis = problem.analyze(problem.mixture)
    curve = analysis.threshold_risks
    for alpha, risk in curve.items():
        assert risk == approx(problem.risk_of(derandomize(problem.mixture, alpha, positive_class=1)))
    area = sum((end - start) * curve[start] for start, end in pairwise([*curve, 1]))
    assert area == approx(float(problem.risk(problem.weights)), abs=1e-5)
    assert curve[analysis.best_threshold] <= analysis.risk + 1e-9


@quickly
@given(problems(classes=[3, 4]), st.floats(0, 0.999))
def test_with_more_classes_a_threshold_only_adds_abstentions(problem, alpha):
    analysis = problem.analyze(problem.mixture)
    assert analysis.threshold_risk(alpha) == approx(problem.risk_of(derandomize(problem.mixture, alpha)))
    assert analysis.threshold_risk(alpha) >= analysis.threshold_risk(0)
    assert analysis.best_threshold == 0


@quickly
@given(problems(classes=[2]), st.integers(0, 19))
def test_corollary_5_1_unions_and_intersections_match_any_mixture(problem, twentieths):
    alpha = Fraction(twentieths, 20)
    expected = [
        np.dot(problem.weights, votes) > alpha for votes in problem.table.reshape(-1, EXAMPLES * BALL).T
    ]
    built = union_of_intersections(problem.mixture, float(alpha))
    assert built(problem.points.flatten(0, 1)).argmax(1).tolist() == expected

    optimal = Mixture(problem.members, problem.analyze(problem.mixture).optimal_weights)
    best = union_of_intersections(optimal, problem.analyze(optimal).best_threshold)
    assert problem.risk_of(best) <= problem.risk(optimal.weights.tolist()) + 1e-9


@quickly
@given(problems(most_members=3))
def test_optimal_weights_match_a_grid_that_holds_every_vertex(problem):
    grid = [parts for parts in product(range(3), repeat=len(problem.members)) if any(parts)]
    least = min(problem.risk([Fraction(part, sum(parts)) for part in parts]) for parts in grid)
    analysis = problem.analyze(problem.mixture)
    assert analysis.optimal_risk == approx(float(least))
    assert problem.risk(analysis.optimal_weights.tolist()) == approx(float(least))


def test_the_verdicts_interval_covers_the_true_margin():
    # Four kinds of example, with mass (0.7, 0.1, 0.1, 0.1): both members have risk 0.2 and the mixture 0.15.
    fooled, joint = torch.tensor([[0, 1, 0, 1], [0, 0, 1, 1]]), torch.tensor([0, 0.5, 0.5, 0.5]).double()

    def verdict(examples):
        kinds = torch.multinomial(torch.tensor([0.7, 0.1, 0.1, 0.1]), examples, replacement=True)
        return Verdict.of(fooled[:, kinds], joint[kinds], None)

    assert np.mean([v.low <= 0.05 <= v.high for v in map(verdict, [200] * 200)]) >= 0.95
    assert verdict(10).helps is None
    assert verdict(5000).helps
