import pytest
import torch
from pytest import approx
from scipy.stats import norm
from torch import nn

from lit_crdp import Committee, Mixture, Noise, Noisy, Smoothed, WeightNoisy, certify, derandomize
from lit_crdp.classifiers import (
    Intersection,
    Union,
    answers,
    frozen_draw,
    is_randomized,
    union_of_intersections,
)
from lit_crdp.errors import NotCertifiable, UserError
from tests.analysis.toys import half_plane

NOISE = Noise("gaussian", 1.0)


def network():
    return nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Linear(8, 3))


FAMILIES = {
    "input": lambda: Noisy(network(), NOISE),
    "first layer": lambda: Noisy(network(), Noise("laplace", 1.0, placement="first_layer")),
    "weights": lambda: WeightNoisy(network(), NOISE),
    "shared": lambda: Noisy(Mixture([network(), network()]), NOISE),
    "separate": lambda: Committee([Noisy(network(), NOISE), Noisy(network(), NOISE)], vote="hard"),
}


@pytest.mark.parametrize("alpha", [0.2, 0.5, 0.8])
def test_a_threshold_moves_the_boundary_of_a_smoothed_half_plane(alpha):
    classifier = derandomize(Noisy(half_plane([1.0], 0), NOISE), alpha, positive_class=1, samples=5000)
    inputs = torch.tensor([[-0.08], [0.08]]) + norm.ppf(alpha)
    assert classifier(inputs).argmax(1).tolist() == [0, 1]


def test_the_multi_class_rule_abstains_between_the_classes():
    classifier = Smoothed(Noisy(half_plane([1.0], 0), NOISE), vote_threshold=0.8)
    assert answers(classifier, classifier(torch.tensor([[-1.1], [-0.6], [0.6], [1.1]]))).tolist() == [
        0,
        -1,
        -1,
        1,
    ]


def test_weight_noise_has_the_closed_form_probability():
    # The margin x + 0 gains four independent terms: two times x, and two biases.
    shares = Smoothed(WeightNoisy(half_plane([1.0], 0), NOISE), samples=2000).shares(torch.tensor([[2.0]]))
    assert shares[0, 1] == approx(norm.cdf(2 / 10**0.5), abs=0.03)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("fix", [lambda model, _: Smoothed(model, samples=20), frozen_draw])
def test_fixed_draws_make_a_function_of_the_row_alone_that_has_no_certificate(family, fix):
    model, inputs = FAMILIES[family](), torch.rand(6, 2, requires_grad=True)
    before = {name: value.clone() for name, value in model.state_dict().items()}
    classifier = fix(model, inputs)
    logits = classifier(inputs)
    assert is_randomized(model) and not is_randomized(classifier)
    assert torch.allclose(logits[3:], classifier(inputs[3:]), atol=1e-5)
    assert torch.autograd.grad(logits[:, 0].sum(), inputs)[0].abs().sum() > 0
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())
    with pytest.raises(NotCertifiable):
        certify(classifier, inputs.detach())


def test_frozen_draws_follow_the_noise():
    model, origin = Noisy(half_plane([1.0], 0), Noise("gaussian", 2.0)), torch.zeros(1, 1)
    assert torch.tensor([frozen_draw(model, origin)(origin)[0, 1] for _ in range(500)]).std() == approx(
        2, rel=0.1
    )


def test_union_and_intersection():
    members, corners = (
        [half_plane([1.0, 0], 0), half_plane([0, 1.0], 0)],
        torch.tensor([[1, 1], [1, -1], [-1, 0.0]]),
    )
    assert Union(members)(corners).argmax(1).tolist() == [1, 1, 0]
    assert Intersection(members)(corners).argmax(1).tolist() == [1, 0, 0]


def test_a_majority_of_three_is_three_pairs():
    built = union_of_intersections(Mixture([half_plane([1.0], offset) for offset in range(3)]), 0.5)
    assert [len(group.members) for group in built.members] == [2, 2, 2]


def test_what_cannot_be_derandomized_is_refused():
    with pytest.raises(UserError, match="not randomized"):
        derandomize(network(), 0.5)
    with pytest.raises(UserError, match="two classes"):
        Union([network()])(torch.zeros(1, 2))
    with pytest.raises(UserError, match="at most 12 members"):
        union_of_intersections(Mixture([half_plane([1.0], 0)] * 13), 0.5)
