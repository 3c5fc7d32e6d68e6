import shutil
import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image

from lit_crdp.data import SPLITS, ImageFolder, read_image
from lit_crdp.errors import UserError


@pytest.fixture
def root(tmp_path):
    return tmp_path / "images"


def fill(root, *folders, count=10, shape=(6, 8, 3), suffix=".png"):
    random = np.random.default_rng(0)
    for folder in folders:
        (root / folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            image = Image.fromarray(random.integers(256, size=shape, dtype=np.uint8))
            image.save(root / folder / f"{number}{suffix}")


def counts(data):
    return [data.split(name).labels.bincount(minlength=len(data.class_names)).tolist() for name in SPLITS]


def test_class_folders_alone_are_divided_into_three_separate_splits(root):
    fill(root, "car", "train", count=25)
    data = ImageFolder(str(root))
    assert (data.class_names, data.input_shape) == (["car", "train"], (3, 6, 8))
    assert counts(data) == [[18, 18], [2, 2], [5, 5]]
    assert len({path for name in SPLITS for path in data.files(name).values()}) == 50


@pytest.mark.parametrize(
    ("splits", "expected"),
    [
        (["train"], [7, 1, 2]),
        (["Train", "TEST"], [9, 1, 10]),
        (["train", "val"], [8, 10, 2]),
        (["training", "valid", "testing"], [10, 10, 10]),
    ],
)
def test_given_splits_are_kept_and_the_others_come_from_training(root, splits, expected):
    fill(root, *(f"{split}/{name}" for split in splits for name in "ab"))
    assert counts(ImageFolder(str(root))) == [[count, count] for count in expected]


def test_a_test_folder_alone_can_be_scored(root):
    fill(root, "test/a", "test/b")
    data = ImageFolder(str(root))
    assert len(data.split("test")) == 20
    assert data.fingerprint
    with pytest.raises(UserError, match="no images for the train split"):
        data.train_dataloader()


def test_a_missing_class_shifts_no_label(root):
    fill(root, "train/a", "train/c", "test/b", "test/c")
    (root / "test/a").mkdir()
    with pytest.warns(UserWarning, match="no training images of b"):
        assert counts(ImageFolder(str(root))) == [[9, 0, 9], [1, 0, 1], [0, 10, 10]]


def test_a_folder_as_people_have_it(root):
    decomposed = unicodedata.normalize("NFD", "café")
    fill(
        root, "train/café", "train/thé/day 1", "train/.ipynb_checkpoints", f"test/{decomposed}", "__MACOSX/a"
    )
    fill(root, "test/thé", count=1, shape=(90, 70, 3), suffix=".JPG")
    fill(root, "test/thé", count=1, shape=(5, 5), suffix=" grey é.Jpeg")
    fill(root, "test/thé", count=1, shape=(9, 9, 4), suffix=".PNG")
    for junk in (".DS_Store", "train/.DS_Store", "test/thé/._0.JPG", "test/thé/Thumbs.db", "labels.csv"):
        (root / junk).write_text("junk")
    (root / "train/thé/loop").symlink_to(root)
    data = ImageFolder(str(root), positive_classes=[decomposed])
    assert (data.class_names, data.input_shape) == (["thé", "café"], (3, 6, 8))
    assert counts(data) == [[9, 9], [1, 1], [3, 10]]
    one_by_one = [read_image(path, data.input_shape) for path in data.files("test").values()]
    assert torch.equal(data.split("test").batch(slice(None))[0], torch.stack(one_by_one))


@pytest.mark.parametrize(
    ("shape", "settings", "expected"),
    [
        ((6, 8), {}, (1, 6, 8)),
        ((6, 8), {"channels": 3, "image_size": 5}, (3, 5, 5)),
        ((6, 8, 3), {"image_size": (4, 2)}, (3, 4, 2)),
        ((6, 8, 3), {"channels": 1}, (1, 6, 8)),
        ((300, 400), {}, (1, 168, 224)),
    ],
)
def test_the_shape_is_inferred_or_set(root, shape, settings, expected):
    fill(root, "a", "b", count=3, shape=shape)
    data = ImageFolder(str(root), **settings)
    assert data.input_shape == data.split("test").pixels.shape[1:] == expected


@pytest.mark.parametrize("shape", [(6, 8, 3), (50, 50, 3)], ids=["one thread", "thread pool"])
def test_streaming_gives_the_batches_that_memory_does(root, shape):
    fill(root, "a", "b", shape=shape)
    held, streamed = (ImageFolder(str(root), batch_size=4, memory_gb=limit) for limit in (1, 0))
    streamed.setup("fit")
    assert isinstance(held.split("train").pixels, torch.Tensor)
    assert not isinstance(streamed.split("train").pixels, torch.Tensor)
    for read in (
        lambda data: list(data.train_dataloader()),
        lambda data: list(data.val_dataloader()),
        lambda data: data.split("test").sample(3).to("cpu").batch(torch.tensor([2, 0])),
    ):
        torch.testing.assert_close(read(streamed), read(held), rtol=0, atol=0)
    assert streamed.fingerprint == held.fingerprint


@pytest.mark.parametrize(("name", "memory_gb"), [("broken.png", 1), ("broken.png", 0), ("phone.HEIC", 1)])
def test_an_unreadable_test_image_is_named_before_training(root, name, memory_gb):
    fill(root, "train/a", "train/b", "test/a")
    (root / "test/a" / name).write_text("junk")
    with pytest.raises(UserError, match=f"test/a/{name}"):
        ImageFolder(str(root), memory_gb=memory_gb).setup("fit")


@pytest.mark.parametrize(
    "change",
    [
        lambda root: (root / "a/3.bmp").unlink(),
        lambda root: (root / "a/9.bmp").rename(root / "b/0 .bmp"),
        lambda root: shutil.copy(root / "a/1.bmp", root / "a/2.bmp"),
        lambda root: (root / "b").rename(root / "c"),
    ],
)
def test_the_fingerprint_survives_a_copy_and_notices_a_change(root, tmp_path, change):
    fill(root, "a", "b", suffix=".bmp")
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copy)
    assert ImageFolder(str(copy)).fingerprint == ImageFolder(str(root)).fingerprint
    change(copy)
    assert ImageFolder(str(copy)).fingerprint != ImageFolder(str(root)).fingerprint


@pytest.mark.parametrize(
    ("folders", "settings", "cause"),
    [
        ([], {}, "is not a folder"),
        (["."], {}, "one folder for each class"),
        (["train", "test"], {}, "test must hold one folder for each class"),
        (["train/a", "train/b", "test"], {}, "test must hold one folder for each class"),
        (["train/a", "val/a", "validation/a"], {}, "two folders for one split"),
        (["a"], {}, "at least two classes"),
        (["download/train/a", "download/test/a", "previews"], {}, "Set root to .*download"),
        (["a", "b"], {"image_size": 5000}, "image_size must be .* at most 1,024"),
        (["a", "b"], {"image_size": (8, 0)}, "image_size must be at least 1"),
        (["a", "b"], {"channels": 4}, "channels must be 1 or 3"),
        (["a", "b"], {"test_share": 0}, "test_share must be"),
        (["a", "b"], {"memory_gb": -1}, "memory_gb must be"),
    ],
)
def test_mistakes_are_named(root, folders, settings, cause):
    fill(root, *folders, count=3)
    with pytest.raises(UserError, match=cause):
        ImageFolder(str(root), **settings).split("test")


def test_the_jpeg_copy_of_cifar10(outside_file):
    data = ImageFolder(str(outside_file("cifar10-jpeg")), classes=["cat", "dog"], memory_gb=0)
    assert counts(data) == [[4500, 4500], [500, 500], [1000, 1000]]
    assert data.split("test").batch(slice(4))[0].shape == (4, 3, 32, 32)
