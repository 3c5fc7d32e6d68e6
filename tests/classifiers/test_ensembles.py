import math

import pytest
import torch
from pytest import approx
from scipy.stats import binom, norm
from torch import nn

from lit_crdp import Committee, Mixture, Noise, Noisy, WeightNoisy, certify
from lit_crdp.classifiers import answers, combine, is_randomized
from lit_crdp.errors import NotCertifiable, UserError
from tests.analysis.toys import half_plane


class Constant(nn.Module):
    def __init__(self, *probabilities):
        super().__init__()
        self.logits = torch.tensor(probabilities).log()

    def forward(self, inputs):
        return self.logits + 0 * inputs[:, :1]


MEMBERS = [
    Constant(0.4, 0.35, 0.25),
    Constant(0.4, 0.35, 0.25),
    Constant(0.01, 0.98, 0.01),
    Constant(0.2, 0.3, 0.5),
]
WEIGHTS = [0.1, 0.2, 0.25, 0.45]


@pytest.mark.parametrize(
    ("settings", "answer"),
    [
        ({"vote": "hard"}, 0),
        ({"vote": "soft"}, 1),
        ({"vote": "weighted", "weights": WEIGHTS}, 2),
        ({"vote": "weighted_soft", "weights": WEIGHTS}, 1),
        ({"vote": "threshold", "weights": WEIGHTS, "member_threshold": 0.44}, 2),
        ({"vote": "threshold", "weights": WEIGHTS, "member_threshold": 0.45}, -1),
        ({"vote": "weighted", "weights": [0.35, 0, 0.3, 0.35]}, 0),
    ],
)
def test_votes(settings, answer):
    committee = combine(MEMBERS, **settings)
    assert answers(committee, committee(torch.zeros(2, 1))).tolist() == [answer] * 2
    assert not is_randomized(committee)


def test_rounding_in_a_sum_of_weights_does_not_pass_the_threshold():
    members = [Constant(0.1, 0.9), Constant(0.1, 0.9), Constant(0.9, 0.1)]
    committee = Committee(members, [0.1, 0.2, 0.7], "threshold", 0.3, positive_class=1)
    assert committee(torch.zeros(1, 1)).argmax(1).item() == 0


def test_a_hard_vote_has_the_gradient_of_the_soft_one():
    members, inputs = [nn.Linear(3, 4) for _ in range(3)], torch.rand(5, 3, requires_grad=True)
    (hard,) = torch.autograd.grad(Committee(members, vote="hard")(inputs)[:, 0].sum(), inputs)
    mean_softmax = sum(member(inputs).softmax(1) for member in members) / 3
    assert torch.allclose(hard, torch.autograd.grad(mean_softmax[:, 0].log().sum(), inputs)[0], atol=1e-6)


def test_a_mixture_draws_a_member_for_each_row_by_weight():
    inputs = torch.randn(20_000, 1)
    logits = Mixture([half_plane([1.0], 0), half_plane([-1.0], 0)], [0.8, 0.2])(inputs)
    assert torch.equal(logits[:, 1].abs(), inputs[:, 0].abs())
    assert (logits[:, 1] == inputs[:, 0]).float().mean() == approx(0.8, abs=0.01)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"members": []}, "at least one member"),
        ({"weights": [0.5, 0.5]}, "as many weights"),
        ({"weights": [1, 1, 1, 1]}, "sum to 1"),
        ({"weights": [2, -1, 0, 0]}, "at least 0"),
        ({"weights": [math.nan, 1, 0, 0]}, "at least 0"),
        ({"weights": WEIGHTS, "vote": "hard"}, "use weighted"),
        ({"vote": "threshold"}, "needs member_threshold"),
        ({"vote": "threshold", "member_threshold": 1}, "below 1"),
        ({"vote": "sample", "member_threshold": 0.5}, "Only the threshold vote"),
        ({"vote": "sample", "positive_class": 1}, "Only the threshold vote"),
        ({"vote": "majority"}, "must be one of"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(UserError, match=cause):
        combine(**{"members": MEMBERS, **settings})


def noisy_sign(scale, kind="gaussian"):
    return Noisy(half_plane([1.0], 0), Noise(kind, scale))


def radius_at_one_half(model):
    """Every model here changes its vote at 0, so the true radius is 0.5."""
    inputs = torch.tensor([[0.5]])
    return certify(model, inputs, samples=50_000, failure_probability=0.001, seed=0).radius.item()


def test_a_majority_over_separate_noise_does_not_get_one_members_scale():
    tight = norm.ppf(binom.sf(2, 5, norm.cdf(0.5)))
    assert tight == approx(0.936, abs=1e-3)  # what sigma = 1 would claim
    radius = radius_at_one_half(Committee([noisy_sign(1.0) for _ in range(5)], vote="hard"))
    assert radius == approx(tight / math.sqrt(5), abs=0.015)


@pytest.mark.parametrize("kind", ["gaussian", "laplace", "uniform"])
@pytest.mark.parametrize("vote", ["hard", "soft", "sample"])
def test_no_vote_over_noise_certifies_past_the_boundary(kind, vote):
    assert 0 < radius_at_one_half(combine([noisy_sign(s, kind) for s in (0.7, 1.0, 3.0)], vote=vote)) <= 0.5
    shared = Noisy(
        combine([half_plane([slope], 0) for slope in (1.0, 2.0, 3.0)], vote=vote), Noise(kind, 1.0)
    )
    assert 0.46 < radius_at_one_half(shared) <= 0.5


def test_a_mixture_has_the_scale_of_its_least_noisy_member():
    expected = 0.5 * norm.ppf((norm.cdf(0.5 / 0.5) + norm.cdf(0.5 / 2)) / 2)
    assert radius_at_one_half(Mixture([noisy_sign(0.5), noisy_sign(2.0)])) == approx(expected, abs=0.015)


@pytest.mark.parametrize(
    "model",
    [
        Mixture([half_plane([1.0], 0), half_plane([2.0], 0)]),
        Mixture([noisy_sign(1.0), half_plane([1.0], 0)]),
        Committee([noisy_sign(1.0), half_plane([1.0], 0)]),
        Mixture([noisy_sign(1.0), noisy_sign(1.0, "laplace")]),
        WeightNoisy(half_plane([1.0], 0), Noise("gaussian", 1.0)),
        Noisy(WeightNoisy(half_plane([1.0], 0), Noise("gaussian", 1.0)), Noise("gaussian", 1.0)),
    ],
)
def test_unsound_combinations_are_refused(model):
    with pytest.raises(NotCertifiable):
        radius_at_one_half(model)


def test_one_draw_cannot_be_shared_by_different_first_layers():
    members = [nn.Sequential(nn.Linear(1, 4), nn.Linear(4, 2)) for _ in range(2)]
    with pytest.raises(NotCertifiable):
        Noisy(Committee(members), Noise("gaussian", 1.0, placement="first_layer"))
