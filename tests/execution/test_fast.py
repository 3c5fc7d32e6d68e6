import random
import warnings

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from lit_crdp import PGD, Committee, Noise, Noisy, certify
from lit_crdp.execution import FastModel, Tunings, batch_rows, evaluating, seeded
from lit_crdp.execution.batches import rows_for
from lit_crdp.execution.rounding import agrees
from lit_crdp.execution.survey import Survey
from lit_crdp.networks import CoherentCNN

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class Viewing(nn.Module):
    """`view` fails on channels-last activations."""

    def __init__(self):
        super().__init__()
        self.conv, self.linear = nn.Conv2d(1, 8, 3), nn.Linear(8 * 26 * 26, 10)

    def forward(self, images):
        return self.linear(self.conv(images).relu().view(len(images), -1))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("network", [CoherentCNN, Viewing, lambda: Committee([CoherentCNN()] * 2)])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-3), ("auto", 2e-2), ("bfloat16", 2e-2)])
def test_fast_and_plain_paths_agree_and_the_model_is_untouched(device, network, precision, tolerance):
    model, images = network().to(device).eval(), torch.rand(4, 1, 28, 28, device=device, requires_grad=True)
    before = [(weight, weight.stride()) for weight in model.parameters()]
    plain, fast = model(images), FastModel(model, images, precision=precision)(images)
    torch.testing.assert_close(fast, plain, atol=tolerance, rtol=0)
    gradients = [torch.autograd.grad(logits[:, 0].sum(), images)[0].flatten() for logits in (plain, fast)]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.97
    assert all(
        now is then and now.stride() == strides
        for now, (then, strides) in zip(model.parameters(), before, strict=True)
    )


def test_a_network_that_rounding_would_change_stays_in_float32():
    model = nn.Linear(20_000, 2).requires_grad_(False)
    model.weight.fill_(1)
    model.bias.copy_(torch.tensor([0.0, 1.0]))
    assert FastModel(model, torch.rand(4, 20_000)).precision == "float32"


@pytest.mark.parametrize("masked", [0, 1, 8])
def test_masked_classes_give_the_others_no_room(masked):
    exact = torch.arange(10.0).repeat(2, 1)
    exact[:, :masked] = -1e4
    nudge = torch.eye(10)[-1]
    assert agrees(exact.bfloat16().float() + 0.01 * nudge, exact, "bfloat16", chosen=False)
    assert not agrees(exact + 0.5 * nudge, exact, "bfloat16", chosen=False)
    assert not agrees(exact + 0.01 * nudge, exact, "float32", chosen=True)


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("derive", [nn.utils.weight_norm, lambda layer: prune.identity(layer, "weight")])
def test_a_weight_that_a_hook_derives_stays_in_float32(derive):
    model, inputs = derive(nn.Linear(200, 200)), torch.rand(4, 200)
    before = model.weight.detach().clone()
    FastModel(model, inputs, precision="bfloat16")(inputs)
    torch.testing.assert_close(model.weight, before, atol=0, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_replays_draw_fresh_noise_and_see_the_current_weights(device):
    network, images = CoherentCNN().to(device), torch.rand(4, 1, 28, 28, device=device)
    model = Noisy(network, Noise(scale=0.5)).eval()
    cache = Tunings()

    @torch.no_grad()
    def replay():
        fast = FastModel(model, images, precision="bfloat16", cache=cache)
        return fast.replay("forward", lambda inputs: (fast(inputs),), images)[0]

    assert len({replay().sum().item() for _ in range(4)}) == 4
    with seeded(images.device, 1):
        first = replay()
    with seeded(images.device, 1):
        assert replay().equal(first)
    network.linear2.bias.data += 100
    assert replay().min() > 90


@pytest.mark.gpu
@pytest.mark.parametrize(
    "factor", [lambda images: 1 + images.sum().item() * 0, lambda images: 1 + random.random()]
)
def test_code_that_a_graph_would_freeze_runs_on_every_call(factor):
    calls = []

    class Awkward(Viewing):
        def forward(self, images):
            calls.append(1)
            return super().forward(images) * factor(images)

    model, images = Awkward().cuda(), torch.rand(4, 1, 28, 28).cuda()
    pgd = PGD(steps=3)
    for _ in range(4):
        calls.clear()
        pgd.perturb(model, images, torch.zeros(4).long().cuda(), "bfloat16")
        assert len(calls) >= 3


@pytest.mark.parametrize("device", DEVICES)
def test_reduced_precision_changes_certificates_only_by_rounding(device, outside_lenet, mnist_test):
    model, images = Noisy(outside_lenet.to(device), Noise(scale=0.25)), mnist_test[0][:8]
    exact, fast = (
        certify(model, images, samples=250, seed=0, precision=name) for name in ("float32", "auto")
    )
    assert fast.prediction.equal(exact.prediction)
    assert (fast.counts - exact.counts).abs().max() <= (4 if device == "cpu" else 30)


def test_each_submodule_gets_its_own_mode_back():
    model = nn.Sequential(nn.Dropout(), nn.Dropout().eval())
    with evaluating(model):
        assert not any(module.training for module in model.modules())
    assert [module.training for module in model.modules()] == [True, True, False]


def test_wider_networks_get_smaller_batches():
    images = torch.rand(2, 1, 28, 28)
    assert batch_rows(CoherentCNN(), images) == 64
    assert batch_rows(nn.Conv2d(1, 128, 1), images) == 16


def test_a_network_whose_weights_overflow_the_cache_gets_larger_batches():
    images = torch.rand(2, 1, 28, 28)
    survey = Survey(CoherentCNN(), images)
    assert [rows_for(survey, images, weights) for weights in (10**5, 2 * 10**6, 10**9)] == [64, 128, 256]
    assert rows_for(survey, images, 10**9, "bfloat16") == 512


def test_hidden_layers_are_taken_to_be_wide():
    layer, images = nn.Conv2d(3, 48, 1), torch.rand(2, 3, 32, 32)
    with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
        assert batch_rows(torch.jit.script(layer), images) == batch_rows(layer, images)
