"""Frozen layers give the network's own values and gradients, or step aside."""

import random
import warnings
from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call
from torch.utils.checkpoint import checkpoint

from examples.cifar_resnet import ResNet
from lit_crdp import Noise, Noisy
from lit_crdp.certification import Certification, Certifier
from lit_crdp.execution import FastModel, Tunings
from lit_crdp.execution.frozen import FoldedConvolution
from lit_crdp.execution.onednn import PackedConvolution, has_onednn
from lit_crdp.execution.state import fixed_randomness
from lit_crdp.execution.watch import Watch

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class Network(nn.Module):
    """A convolution and a batch norm, which `body` puts together, and a wide linear layer."""

    def __init__(self, body=lambda net, images: net.norm(net.conv(images)), conv=None, **norm):
        super().__init__()
        self.body, self.conv = body, conv or nn.Conv2d(4, 4, 3, padding=1)
        self.norm, self.other = nn.BatchNorm2d(4, **norm), nn.BatchNorm2d(4)
        self.wide, self.last = nn.Linear(16, 2048), nn.Linear(2048, 5)
        for tensor in (*self.norm.state_dict().values(), *self.other.state_dict().values()):
            tensor.copy_(torch.rand(tensor.shape) + 0.5)
        self.eval()

    def forward(self, images):
        features = nn.functional.adaptive_avg_pool2d(self.body(self, images).relu_(), 4)
        return self.last(self.wide(features.flatten(2)).relu_().mean(1))


def assert_same(fast, model, images):
    images = images.clone().requires_grad_()
    outputs = [run(images) for run in (fast, model)]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(logits.square().sum(), images)[0] for logits in outputs]
    torch.testing.assert_close(*gradients, atol=1e-4 * gradients[1].abs().max().item(), rtol=0)
    with torch.no_grad():
        torch.testing.assert_close(fast(images.detach()), outputs[1], atol=1e-4, rtol=1e-4)


def folds(fast):
    return sum(isinstance(forward, FoldedConvolution) for forward in fast._tuning.forwards.values())


def skips_the_norm(net, images):
    features = net.conv(images)
    return net.norm(features) + features


def in_float32(net, images):
    with torch.autocast("cpu", enabled=False):
        return net.norm(net.conv(images))


def with_an_inner_gradient(net, images):
    with torch.enable_grad():
        images = images if images.requires_grad else images.detach().requires_grad_()
        energy = net.norm(net.conv(images)).square().sum()
        return torch.autograd.grad(energy, images, create_graph=True)[0]


def with_other_weights(net, images):
    features = functional_call(net.conv, {"weight": torch.ones(4, 4, 3, 3) / 9}, images)
    return net.norm(net.conv(features))


def with_a_hook():
    network = Network()
    network.conv.register_forward_hook(lambda layer, inputs, outputs: outputs + 1)
    return network


FOLDED = {
    "plain": Network,
    "no affine part": lambda: Network(affine=False),
    "no bias": lambda: Network(conv=nn.Conv2d(4, 4, (3, 2), padding=(0, 1), bias=False)),
    "strided": lambda: Network(conv=nn.Conv2d(4, 4, 3, stride=2)),
    "grouped and dilated": lambda: Network(conv=nn.Conv2d(4, 4, 3, dilation=2, groups=2)),
    "padded widely": lambda: Network(conv=nn.Conv2d(4, 4, 1, padding=2)),
    "used twice": lambda: Network(lambda net, x: net.norm(net.conv(net.norm(net.conv(x))))),
    "a norm with another use": lambda: Network(lambda net, x: net.norm(net.conv(net.norm(x)))),
    "viewed": lambda: Network(lambda net, x: net.norm(net.conv(x)).view(len(x), -1).view_as(x)),
    "its own precision": lambda: Network(in_float32),
    "other weights at times": lambda: Network(with_other_weights),
    "an inner gradient": lambda: Network(with_an_inner_gradient),
}
NOT_FOLDED = {
    "a path around the norm": lambda: Network(skips_the_norm),
    "two norms": lambda: Network(lambda net, x: net.norm(net.conv(x)) + net.other(net.conv(-x))),
    "a ReLU between": lambda: Network(lambda net, x: net.norm(net.conv(x).relu_())),
    "its shape read between": lambda: Network(lambda net, x: net.norm(y := net.conv(x)) * y.shape[1]),
    "no running statistics": lambda: Network(track_running_stats=False),
    "reflected padding": lambda: Network(conv=nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect")),
    "a hook": with_a_hook,
    "checkpointed": lambda: Network(
        lambda net, x: checkpoint(lambda y: net.norm(net.conv(y)), x, use_reentrant=False)
    ),
}


@pytest.mark.parametrize("name", FOLDED | NOT_FOLDED)
def test_values_and_gradients_are_the_networks_own_and_it_is_left_unchanged(name):
    model, images = (FOLDED | NOT_FOLDED)[name](), torch.rand(3, 4, 8, 8)
    before = deepcopy(model.state_dict())
    fast = FastModel(model, images, precision="float32")
    assert folds(fast) == (name in FOLDED)
    assert_same(fast, model, images)
    rounded = FastModel(model, images, precision="bfloat16")(images)
    torch.testing.assert_close(rounded, model(images), atol=0.1, rtol=0.05)
    torch.testing.assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize("keys", [lambda tokens: tokens, lambda tokens: tokens[:, :2]])
def test_attention_keeps_its_values_in_bfloat16(keys):
    def attending(net, images):
        tokens = images.flatten(2)
        return net.attention(tokens, key := keys(tokens), value=key)[0].view_as(images)

    model, images = Network(attending), torch.randn(3, 4, 8, 8)
    model.attention = nn.MultiheadAttention(64, 2, batch_first=True).eval()
    fast = FastModel(model, images, precision="bfloat16")
    assert model.attention in fast._tuning.forwards
    torch.testing.assert_close(fast(images), model(images), atol=3e-3, rtol=0)


@pytest.mark.parametrize("size", [(8, 12), (8, 10)])
@pytest.mark.parametrize(("kernel", "padding"), [(5, 2), (5, 0), ((3, 2), (0, 1))])
def test_the_gradient_of_a_grey_image_is_the_networks_own(kernel, padding, size):
    model, images = Network(conv=nn.Conv2d(1, 4, kernel, padding=padding)), torch.rand(3, 1, *size)
    assert_same(FastModel(model, images, precision="float32"), model, images)


@pytest.mark.parametrize("size", [(8, 8), (7, 9)])
@pytest.mark.parametrize(
    ("pool", "is_replaced"),
    [
        (nn.MaxPool2d(2), True),
        (nn.MaxPool2d((2, 2), 2), True),
        (nn.MaxPool2d(2, 1), False),
        (nn.MaxPool2d(2, padding=1), False),
        (nn.MaxPool2d(2, dilation=2), False),
        (nn.MaxPool2d(2, ceil_mode=True), False),
    ],
)
def test_pooling_gives_torchs_values(pool, is_replaced, size):
    model, images = Network(conv=nn.Sequential(nn.Conv2d(4, 4, 1), pool)), torch.rand(3, 4, *size)
    fast = FastModel(model, images, precision="float32")
    assert (pool in fast._tuning.forwards) == is_replaced
    assert_same(fast, model, images)


@pytest.mark.skipif(not has_onednn(), reason="needs an x86 processor")
@torch.no_grad()
def test_a_large_shift_of_a_batch_norm_is_not_rounded_to_bfloat16():
    model, images = Network(conv=nn.Conv2d(4, 4, 1, bias=False)), torch.full((2, 4, 8, 8), 64.0)
    model.conv.weight.fill_(1)
    model.norm = nn.BatchNorm2d(4, eps=1e-9).eval()
    model.norm.running_mean.fill_(255.5)  # between two numbers of bfloat16
    fast = FastModel(model, images, precision="bfloat16")
    torch.testing.assert_close(fast(images), model(images), atol=0.01, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_a_kept_tuning_follows_the_weights_and_the_running_statistics(device, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, images, cache = Network().to(device), torch.rand(3, 4, 8, 8, device=device), Tunings()
    first = FastModel(model, images, precision="float32", cache=cache)
    assert_same(first, model, images)
    for tensor in (model.conv.weight, model.norm.running_mean, model.wide.weight):
        tensor.data.neg_()
    second = FastModel(model, images, precision="float32", cache=cache)
    assert second._tuning is first._tuning and folds(second) == (device == "cpu")
    assert_same(second, model, images)


@torch.no_grad()
def test_a_network_that_rewrites_its_weights_in_each_pass_gets_the_new_ones():
    def flipping(net, images):
        net.conv.weight.data = -net.conv.weight.data
        return net.norm(net.conv(images))

    model, images = Network(flipping), torch.rand(3, 4, 8, 8)
    fast = FastModel(model, images, precision="float32")
    torch.testing.assert_close(*(run(images) + run(images) for run in (fast, model)))


def usual(net, images):
    return net.norm(net.conv(images))


def probed_on_the_usual_path(other_path, precision="float32"):
    """A network that takes `other_path` on bright images, its FastModel, and such images."""
    model, images = (
        Network(lambda net, x: (other_path if x.max() > 1 else usual)(net, x)),
        torch.rand(3, 4, 8, 8),
    )
    model.spare = nn.Conv2d(4, 4, 1)
    fast = FastModel(model, images, precision=precision)
    assert folds(fast) == 1 or precision != "float32"
    return model, fast, images + 1


def negating(name, negate, path=usual):
    def other_path(net, images):
        negate(net.state_dict(keep_vars=True)[name])
        outputs = path(net, images)
        negate(net.state_dict(keep_vars=True)[name])
        return outputs

    return other_path


def by_new_data(tensor):
    tensor.data = -tensor.data


def swapping(layer, name):
    def other_path(net, images):
        for key, module in (("conv", net.conv), ("norm", net.norm)):
            images = functional_call(module, {name: torch.full((4,), 3.0)} if key == layer else {}, images)
        return images

    return other_path


def viewing(net, images):
    return usual(net, images).view(len(images), -1).view_as(images)


UNSEEN = {
    "a path around the norm": skips_the_norm,
    "another norm": lambda net, x: net.other(net.conv(x)),
    "a split before the norm": lambda net, x: torch.cat([net.norm(part) for part in net.conv(x).split(2)]),
    "a view": viewing,
    "checkpointing": lambda net, x: checkpoint(usual, net, x, use_reentrant=False),
    "another bias": swapping("conv", "bias"),
    "another gain": swapping("norm", "weight"),
    "another variance": swapping("norm", "running_var"),
}
UNSEEN_EDITS = {
    "new data": negating("conv.weight", by_new_data),
    "in place": negating("conv.bias", torch.neg_),
    "of a layer not reached": negating("spare.weight", lambda w: w.data.neg_(), lambda net, x: net.spare(x)),
    "of the inputs, before a view": lambda net, x: viewing(net, x.mul_(2)),
}


@pytest.mark.parametrize("name", UNSEEN)
def test_a_path_that_the_probe_missed_has_the_networks_own_values_and_gradients(name):
    model, fast, bright = probed_on_the_usual_path(UNSEEN[name])
    assert_same(fast, model, bright)
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize("name", UNSEEN_EDITS)
@torch.no_grad()
def test_an_edit_that_the_probe_missed_takes_effect(name):
    model, fast, bright = probed_on_the_usual_path(UNSEEN_EDITS[name])
    torch.testing.assert_close(fast(bright.clone()), model(bright.clone()))


# Each gives a function that edits the tensor, and undoes that when called again. torch records none of them.
SILENT_EDITS = {
    ".data": lambda tensor: lambda: tensor.data.neg_(),
    "an earlier alias": lambda tensor: tensor.data.neg_,
    "NumPy": lambda tensor: partial(np.negative, view := tensor.detach().numpy(), out=view),
    "its storage": lambda tensor: torch.empty(0).set_(tensor.untyped_storage()).neg_,
    "a new storage": lambda tensor: partial(by_new_data, tensor),
    "the order of its values": lambda tensor: lambda: tensor.data.copy_(tensor.data.flip(-1)),
}


class OwnConvolution(nn.Conv2d):
    """It is never frozen."""


@pytest.mark.parametrize("name", ["conv.weight", "norm.running_mean", "wide.weight"])
@pytest.mark.parametrize("how", SILENT_EDITS)
@pytest.mark.parametrize("kind", [nn.Conv2d, OwnConvolution])
@torch.no_grad()
def test_a_silent_edit_takes_effect_between_calls_and_within_one(kind, how, name):
    class Editing(Network):
        def forward(self, images):
            if images.max() <= 1:
                return super().forward(images)
            before, _, during, _ = super().forward(images), edit(), super().forward(images), edit()
            return before + 2 * during

    model, images = Editing(conv=kind(4, 4, 3)), torch.rand(3, 4, 8, 8)
    edit = SILENT_EDITS[how](model.state_dict(keep_vars=True)[name])
    within, between = (FastModel(model, images, precision="float32", gradients=False) for _ in range(2))
    assert folds(between) == (kind is nn.Conv2d) and not between._tuning.is_plain
    torch.testing.assert_close(model(images + 1), within(images + 1))
    edit()
    torch.testing.assert_close(between(images), model(images))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_a_slight_edit_of_one_value_among_many_is_seen(layout):
    layer = nn.Conv2d(64, 64, 3).to(memory_format=layout)
    for place in [(0, 0, 0, 0), (63, 63, 2, 2), (20, 41, 1, 0)]:
        watch = Watch(layer._parameters)
        with torch.autocast("cpu"):
            assert watch.unchanged()
            layer.weight.data[place] += 1e-5
            assert not watch.unchanged()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_certifier_counts_the_answers_of_the_weights_as_they_are(precision, device):
    network, images = Network().to(device), torch.rand(1, 4, 8, 8)
    certifier = Certifier(
        Noisy(network, Noise(scale=0.1)), images, Certification(20, precision=precision), 0, 1
    )
    for answer in (1, 3):
        network.last.weight.data[answer] += 10 * answer
        assert certifier.draw(images, 0).counts[0, answer] == 20


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.05)])
def test_a_repeated_call_keeps_its_draws_and_its_precision(precision, tolerance):
    def drawing(net, images):
        return net.other(net.conv(images + 9 * (torch.randn(()) + random.random() + np.random.rand())))

    model, fast, bright = probed_on_the_usual_path(drawing, precision)
    logits, fails = [], folds(fast) > 0  # without AVX-512, nothing is folded in bfloat16
    for run in (fast, model):
        with fixed_randomness(0), torch.no_grad():
            logits.append(run(bright))
    torch.testing.assert_close(*logits, atol=tolerance, rtol=tolerance)
    assert fast._tuning.is_plain == fails
    assert logits[0].equal(logits[0].bfloat16().float()) == (precision != "float32")


@pytest.mark.parametrize("error", [ValueError, torch.OutOfMemoryError])
def test_the_networks_own_error_surfaces_and_costs_no_speed(error):
    def failing(net, images):
        raise error

    _, fast, bright = probed_on_the_usual_path(failing)
    with pytest.raises(error):
        fast(bright)
    assert folds(fast) == 1


@torch.no_grad()
def test_a_norm_that_is_edited_after_its_convolution_ran_gives_no_answer():
    edited_norm = negating("norm.running_mean", lambda mean: mean.data.neg_(), lambda net, x: net.norm(x))
    _, fast, bright = probed_on_the_usual_path(lambda net, x: edited_norm(net, net.conv(x)))
    with pytest.raises(AttributeError):
        fast(bright)


def test_a_pass_that_stopped_with_other_weights_in_place_is_not_repeated():
    _, fast, bright = probed_on_the_usual_path(negating("spare.weight", by_new_data, viewing))
    with pytest.raises(RuntimeError, match="view"):
        fast(bright)


@torch.no_grad()
def test_a_compiled_network_is_one_graph_on_its_own_weights(monkeypatch):
    whole = partial(torch.compile, backend="eager", fullgraph=True)
    monkeypatch.setattr(torch, "compile", lambda function, **options: whole(function))
    model, images = Network(), torch.rand(3, 4, 8, 8)
    monkeypatch.setattr("lit_crdp.execution.fast.frozen_layers", lambda *arguments: {})  # as on a GPU
    fast = FastModel(model, images, precision="float32", gradients=False)
    fast.compile_for(images)
    by_new_data(model.conv.weight)
    torch.testing.assert_close(fast(images), model(images))
    assert fast._compiled and fast._tuning.channels_last


@pytest.mark.parametrize(
    "convert",
    [
        lambda model, images: torch.jit.freeze(torch.jit.trace(model, images)),
        lambda model, images: torch.jit.trace(model, images),
        lambda model, images: torch.export.export(model, (images,)).module(),
    ],
)
def test_converted_networks_keep_their_values(convert):
    model, images = Network(), torch.rand(2, 4, 8, 8)
    with warnings.catch_warnings(action="ignore"):  # that TorchScript is deprecated
        converted = convert(model, images)
    assert_same(FastModel(converted, images, precision="float32"), model, images)


@pytest.mark.skipif(not has_onednn(), reason="needs an x86 processor")
def test_every_convolution_of_an_outside_resnet_is_folded_and_packed(outside_file, monkeypatch):
    state = torch.load(outside_file("resnet20_cifar10.th"), "cpu", weights_only=True)["state_dict"]
    model, images = ResNet().eval(), torch.randn(2, 3, 32, 32)
    model.load_state_dict({name.removeprefix("module."): value for name, value in state.items()})
    fast, calls, run = FastModel(model, images, precision="float32"), [], PackedConvolution.run
    monkeypatch.setattr(PackedConvolution, "run", lambda *given: calls.append(1) or run(*given))
    torch.testing.assert_close(fast(images), model(images), atol=1e-4, rtol=1e-4)
    assert folds(fast) == len(calls) == 19
