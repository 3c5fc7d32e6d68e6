"""CUDA graphs on a GPU other than the current one."""

from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from weakref import WeakSet

import pytest
import torch

from lit_crdp import PGD, Noise, Noisy, certify
from lit_crdp.execution import graphs, native_precision
from lit_crdp.networks import CoherentCNN

GPUS = [torch.device("cuda", index) for index in range(2)]


class OnGpu:
    """A stand-in for a tensor of one number."""

    shape, dtype = (), torch.float32

    def __init__(self, value, device):
        self.value, self.device = value, device

    def clone(self):
        return OnGpu(self.value, self.device)

    def copy_(self, other):
        self.value = other.value


class Graph:
    def __init__(self):
        self.kernels, self.device = [], None

    def pool(self):
        return self.device

    def replay(self):
        for kernel in self.kernels:
            kernel()


class TwoGpus:
    """A stand-in for torch.cuda. Like it, a capture records only the kernels on its stream's device."""

    CUDAGraph = Graph

    def __init__(self):
        self.current, self.capturing, self.default_stream, self.calls = GPUS[0], None, None, 0

    @contextmanager
    def device(self, device):
        earlier, self.current = self.current, device
        yield
        self.current = earlier

    def Stream(self, device=None):
        return SimpleNamespace(device=device or self.current)

    @contextmanager
    def graph(self, graph, pool=None, stream=None, capture_error_mode="global"):
        self.default_stream = self.default_stream or self.Stream()
        self.capturing, graph.device = graph, (stream or self.default_stream).device
        assert pool in (None, graph.device)
        with self.device(graph.device):
            yield
        self.capturing = None

    def is_current_stream_capturing(self):
        return self.capturing is not None and self.capturing.device == self.current

    def is_bf16_supported(self, including_emulation):
        return self.current == GPUS[1]

    def get_sync_debug_mode(self):
        return 0

    def set_sync_debug_mode(self, mode):
        pass

    def doubled(self, inputs):
        self.calls += 1
        outputs = inputs.clone()

        def kernel():
            outputs.value = 2 * inputs.value

        if self.capturing and self.capturing.device == inputs.device:
            self.capturing.kernels.append(kernel)
        else:
            kernel()
        return (outputs,)


@pytest.fixture
def cuda(monkeypatch):
    stand_in = TwoGpus()
    for name in set(dir(stand_in)) & set(torch.cuda.__all__):
        monkeypatch.setattr(torch.cuda, name, getattr(stand_in, name))
    monkeypatch.setattr(graphs, "_LIVING", defaultdict(WeakSet))
    monkeypatch.setattr(graphs, "_capture_stream", cache(graphs._capture_stream.__wrapped__))
    return stand_in


def test_each_device_replays_a_graph_of_its_own(cuda):
    replay = graphs.Replayer()
    for device in GPUS:
        results = [replay("key", cuda.doubled, OnGpu(value, device))[0] for value in range(5)]
        assert [(one.value, one.device) for one in results] == [(2 * value, device) for value in range(5)]
    assert cuda.calls == 4 and cuda.current == GPUS[0]  # a rehearsal and a capture on each


def test_a_device_is_asked_about_itself_while_another_is_current(cuda):
    assert [native_precision(device) for device in GPUS] == ["float32", "bfloat16"]
    with cuda.graph(Graph(), stream=cuda.Stream(GPUS[1])), cuda.device(GPUS[0]):
        assert [graphs.is_capturing(device) for device in GPUS] == [False, True]


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_model_on_the_second_gpu_is_attacked_and_certified_as_on_the_first():
    network, batches, found, counts = CoherentCNN().eval(), torch.rand(4, 8, 1, 28, 28), [], []
    labels = network(batches[0]).argmax(1)
    for device in GPUS:
        pgd, network = PGD(radius=0.1, steps=3, random_start=False), network.to(device)
        points = [pgd.perturb(network, batch.to(device), labels.to(device), "auto") for batch in batches]
        assert network in pgd.tunings and pgd.tunings[network][1].replayer._graphs
        found.append(torch.stack(points).cpu())
        counts.append(certify(Noisy(network, Noise(scale=0.5)), batches[0], samples=500, seed=0).counts)
        assert torch.cuda.current_device() == 0
    assert (found[1] - batches).abs().max() <= 0.1 + 1e-6
    assert (found[1] - found[0]).abs().mean() < 0.01
    assert (counts[1] - counts[0]).abs().max() <= 60
