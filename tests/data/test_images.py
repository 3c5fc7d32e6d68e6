import pytest
import torch

from lit_crdp.data import Images


def numbered(labels):
    """Each image's pixel is its position."""
    return Images.of(torch.arange(len(labels)).byte().reshape(-1, 1, 1, 1), labels)


def test_batches_are_float_pixels_by_slice_or_position():
    images = numbered([position % 3 for position in range(256)])
    pixels, labels = images.batch(torch.tensor([255, 0, 52]))
    assert pixels.dtype == torch.float32
    assert pixels.flatten().tolist() == pytest.approx([1, 0, 52 / 255])
    assert labels.tolist() == [0, 0, 1]
    assert torch.equal(images.batch(slice(52, 53))[0], pixels[2:])


def test_subsets_remember_where_their_images_came_from():
    images = numbered([0] * 20).subset(slice(10, None)).subset(torch.tensor([4, 1]))
    assert images.indices.tolist() == images.pixels.flatten().tolist() == [14, 11]


def test_samples_are_ordered_nested_and_spread_out():
    images = numbered([0] * 1000)
    small, large = images.sample(20).indices, images.sample(100).indices
    assert len(small) == 20
    assert set(small.tolist()) < set(large.tolist())
    assert 0 < large.diff().min() <= large.diff().max() <= 21
    assert len(images.sample(None)) == len(images.sample(5000)) == 1000


@pytest.mark.parametrize("labels", [torch.arange(1000) % 10, torch.arange(1000) // 100])
def test_a_sample_is_balanced_whether_classes_alternate_or_are_sorted(labels):
    assert (numbered(labels).sample(100).labels.bincount(minlength=10) - 10).abs().max() <= 2


def test_dividing_keeps_each_class_in_proportion():
    labels = torch.tensor([0] * 700 + [1] * 250 + [2] * 50 + [3])[torch.randperm(1001)]
    part, others = numbered(labels).divide(100)
    assert part.labels.bincount().tolist() == [70, 25, 5]
    assert sorted(part.indices.tolist() + others.indices.tolist()) == list(range(1001))


@pytest.mark.gpu
@pytest.mark.parametrize(("free", "home"), [(10**9, "cuda"), (100, "cpu")])
def test_pixels_live_on_the_gpu_when_they_fit(monkeypatch, free, home):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, free))
    images = numbered([1] * 256).to("cuda")
    assert images.pixels.device.type == home
    for positions in (slice(None), torch.arange(256), torch.arange(256).cuda()):
        pixels, labels = images.batch(positions)
        assert pixels.is_cuda and labels.is_cuda
        assert pixels.max() == 1
    assert len(images.sample(5)) == len(images.divide(5)[0]) == 5
