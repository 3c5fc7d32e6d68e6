import pytest
import torch
from scipy import stats
from torch import nn

from lit_crdp import Noise, Noisy
from lit_crdp.errors import UserError


@pytest.mark.parametrize(
    ("kind", "epsilon", "delta", "calibration", "scale"),
    [
        ("laplace", 0.5, 0.05, "classic", 2.0),
        ("gaussian", 0.5, 0.05, "classic", 5.074545),
        ("gaussian", 0.5, 0.05, "analytic", 2.033211),
        ("gaussian", 1.0, 1e-5, "classic", 4.844805),
        ("gaussian", 1.0, 1e-5, "analytic", 3.730632),
    ],
)
def test_calibration(kind, epsilon, delta, calibration, scale):
    noise = Noise(kind, None, epsilon, calibration_radius=0.1, privacy_delta=delta, calibration=calibration)
    assert noise.scale == pytest.approx(0.1 * scale, abs=1e-7)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "Set noise.scale"),
        ({"scale": 0}, "above 0"),
        ({"scale": float("nan")}, "above 0"),
        ({"scale": 1, "privacy_epsilon": 1}, "not both"),
        ({"privacy_epsilon": 2, "calibration_radius": 1}, "analytic"),
        ({"kind": "uniform", "privacy_epsilon": 1, "calibration_radius": 1}, "no privacy calibration"),
        ({"scale": 1, "placement": "first_layer", "clamp": True}, "for pixels"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(UserError, match=cause):
        Noise(**settings)


@pytest.mark.parametrize(
    ("kind", "law"),
    [("Gaussian", stats.norm(0, 2)), ("Laplace", stats.laplace(0, 2)), ("uniform", stats.uniform(-2, 4))],
)
def test_noise_has_its_law_and_stays_on_in_evaluation_mode(kind, law):
    model, zeros = Noisy(nn.Identity(), Noise(kind, scale=2.0)).eval(), torch.zeros(100, 500)
    assert stats.kstest(model(zeros).flatten(), law.cdf).pvalue > 0.001
    assert not model(zeros).equal(model(zeros))


def test_laplace_noise_is_finite_and_symmetric_at_the_ends_of_the_uniform_draw(monkeypatch):
    monkeypatch.setattr(torch, "rand_like", lambda like: torch.tensor([0.0, 1 - 2**-24]))
    low, high = Noise("laplace", scale=1.0).distribution.sample(torch.zeros(2))
    assert low.isfinite() and low == -high


def test_noise_is_added_in_float32_under_autocast():
    model = Noisy(nn.Sequential(nn.Linear(4, 4), nn.Identity()), Noise(scale=1e-4, placement="first_layer"))
    with torch.autocast("cpu", torch.bfloat16):
        outputs = model(torch.ones(50, 4))
    assert outputs.dtype == torch.float32 and len(outputs[:, 0].unique()) > 40


def test_a_first_layer_cannot_outgrow_its_noise():
    layer, inputs = nn.Linear(1, 2, bias=False).requires_grad_(False), torch.zeros(20_000, 1)
    model = Noisy(nn.Sequential(layer), Noise(scale=0.5, placement="first_layer"))
    for weight in (1.0, 100.0):
        layer.weight.fill_(weight)
        guarantee = model.guarantee(inputs)
        assert model(inputs).std() == pytest.approx(0.5 * weight * 2**0.5, rel=0.03)
        assert guarantee.scale / guarantee.sensitivity["l2"] == pytest.approx(0.5)


def test_laplace_calibrated_against_l2_grows_with_the_dimension():
    noise = Noise("laplace", privacy_epsilon=0.5, calibration_radius=1, calibration_norm="l2")
    assert Noisy(nn.Identity(), noise).guarantee(torch.zeros(1, 49)).scale == pytest.approx(14)
