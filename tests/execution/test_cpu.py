import pytest
import torch
from torch import nn
from torch.nn.functional import conv2d, max_pool2d
from torch.utils.checkpoint import checkpoint

from lit_crdp import Noise, Noisy, certify
from lit_crdp.execution import FastModel, cpu
from lit_crdp.execution.fourier import FourierConvolution, saves_work
from lit_crdp.networks import CoherentCNN


@pytest.fixture
def fourier_calls(monkeypatch):
    """A processor on which the Fourier convolution is used, whichever this one is."""
    calls, call = [], FourierConvolution.__call__
    monkeypatch.setattr(cpu, "is_avx2", lambda: True)
    monkeypatch.setattr(FourierConvolution, "__call__", lambda *given: calls.append(1) or call(*given))
    return calls


@pytest.mark.parametrize("size", [(14, 14), (7, 10), (5, 5)])
@pytest.mark.parametrize(
    ("kernel", "padding"), [((5, 5), (2, 2)), ((5, 5), (0, 0)), ((4, 3), (1, 4)), ((9, 7), (3, 1))]
)
def test_the_fourier_convolution_has_the_values_and_gradients_of_the_plain_one(size, kernel, padding):
    weight, bias = torch.randn(4, 3, *kernel) / 5, torch.randn(4)
    images = torch.rand(2, 3, *size, requires_grad=True)
    outputs = (
        FourierConvolution(weight, size, padding)(images, bias),
        conv2d(images, weight, bias, 1, padding),
    )
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=0)
    direction = torch.randn_like(outputs[1])
    gradients = [torch.autograd.grad(output, images, direction) for output in outputs]
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("shape", "size", "saves"),
    [
        ((64, 32, 5, 5), 14, True),
        ((64, 32, 3, 3), 14, False),
        ((32, 1, 5, 5), 28, False),
        ((256, 256, 5, 5), 32, False),
    ],
)
def test_only_wide_kernels_with_a_small_spectrum_are_transformed(shape, size, saves):
    assert saves_work(torch.empty(shape), (size, size), (shape[2] // 2,) * 2) == saves


@torch.no_grad()
def test_the_fourier_convolution_follows_the_weights(fourier_calls):
    model, images = CoherentCNN().eval(), torch.rand(16, 1, 28, 28)
    for _ in range(2):
        fast = FastModel(model, images, precision="float32")
        fourier_calls.clear()
        torch.testing.assert_close(fast(images), model(images))
        assert len(fourier_calls) == 1
        model.conv2.weight.neg_()


@torch.no_grad()
def test_a_network_that_rewrites_its_weights_in_each_pass_gets_the_new_ones(fourier_calls):
    def flip(layer, inputs):
        layer.weight.data = -layer.weight.data

    model, images = CoherentCNN().eval(), torch.rand(16, 1, 28, 28)
    model.conv2.register_forward_pre_hook(flip)
    fast = FastModel(model, images[:1], precision="float32")
    fourier_calls.clear()
    sums = [sum(function(images) for _ in range(2)) for function in (fast, model)]
    torch.testing.assert_close(*sums)
    assert len(fourier_calls) == 2


@pytest.mark.parametrize("frozen", [True, False])
@pytest.mark.parametrize("precision", ["float32", "auto"])
def test_checkpointed_networks_keep_their_gradients(fourier_calls, frozen, precision):
    class Checkpointed(CoherentCNN):
        def forward(self, images):
            return checkpoint(super().forward, images, use_reentrant=False)

    model = Checkpointed().eval().requires_grad_(not frozen)
    images = torch.rand(16, 1, 28, 28, requires_grad=True)
    fast = FastModel(model, images[:1], precision=precision)
    gradients = [torch.autograd.grad(run(images).sum(), images)[0].flatten() for run in (fast, model)]
    assert torch.cosine_similarity(*gradients, dim=0) > 0.97


@pytest.mark.parametrize(
    "options",
    [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": "same"}, {"padding_mode": "reflect"}],
)
@torch.no_grad()
def test_other_convolutions_keep_their_values(fourier_calls, options):
    model, images = nn.Conv2d(32, 64, 5, **{"padding": 2} | options), torch.rand(16, 32, 14, 14)
    with cpu.CpuKernels([model.weight]):
        replaced = model(images)
    torch.testing.assert_close(replaced, model(images))


def test_the_kernels_change_no_count(fourier_calls, monkeypatch):
    model, images = Noisy(CoherentCNN(), Noise(scale=2.0)), torch.rand(2, 1, 28, 28)
    fast = certify(model, images, samples=200, seed=0, precision="float32").counts
    assert fourier_calls and (fast > 0).sum() > 2
    monkeypatch.setattr(
        cpu.CpuKernels,
        "__torch_function__",
        lambda _, call, __, args=(), named=None: call(*args, **named or {}),
    )
    assert certify(model, images, samples=200, seed=0, precision="float32").counts.equal(fast)


@pytest.mark.parametrize("size", [(8, 8), (7, 9), (2, 3)])
@pytest.mark.parametrize(
    "pool",
    [
        nn.MaxPool2d(2),
        nn.MaxPool2d(2, stride=1),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.MaxPool2d(2, padding=1),
        nn.MaxPool2d((1, 2)),
        lambda images: torch.max_pool2d(images, [2, 2]),
        lambda images: max_pool2d(input=images, kernel_size=2),
        lambda images: max_pool2d(images, 2, return_indices=True),
    ],
)
def test_pooling_keeps_its_values_and_its_nans(pool, size):
    images = torch.randn(2, 3, *size).contiguous(memory_format=torch.channels_last)
    images[0, 0, 1, 1] = torch.nan
    with cpu.CpuKernels([]):
        replaced = pool(images)
    torch.testing.assert_close(replaced, pool(images), atol=0, rtol=0, equal_nan=True)
