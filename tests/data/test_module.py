from itertools import chain
from types import SimpleNamespace

import pytest
import torch
from jsonargparse import ArgumentParser
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from lit_crdp.data import DATA_MODULES, SPLITS, ImageData, Images
from lit_crdp.data.module import Source
from lit_crdp.errors import UserError

ANIMALS = ["ant", "bee", "cat", "dog"]


class Numbered(ImageData):
    """200 training and 40 test images, whose one pixel is their number. The label is that modulo 4."""

    names, reads = ANIMALS, 0

    def read(self):
        self.reads += 1
        numbers = {"train": torch.arange(200), "test": torch.arange(200, 240)}
        splits = {name: Images.of(n.byte().reshape(-1, 1, 1, 1), n % 4) for name, n in numbers.items()}
        return Source(self.names, splits)


def numbers(batches):
    return [(255 * pixels).round().int().flatten().tolist() for pixels, _ in batches]


def on_rank(data, rank, ranks):
    strategy = SimpleNamespace(root_device=torch.device("cpu"))
    data.trainer = SimpleNamespace(strategy=strategy, global_rank=rank, world_size=ranks, current_epoch=0)
    return data


def test_data_is_read_once_and_only_when_needed():
    data = Numbered()
    assert data.reads == 0
    assert (data.input_shape, data.class_names, len(data.split("train"))) == ((1, 1, 1), ANIMALS, 180)
    assert data.reads == 1


def test_validation_is_a_stratified_part_of_the_training_images_whatever_the_seed():
    data, other = Numbered(), Numbered()
    parts = [data.split(name).pixels.flatten().tolist() for name in SPLITS]
    assert sorted(parts[0] + parts[1]) == list(range(200))
    assert data.split("validation").labels.bincount().tolist() == [5, 5, 5, 5]
    other.seed = torch.manual_seed(7).initial_seed()
    assert numbers(other.val_dataloader()) == numbers(data.val_dataloader()) != [parts[1]]
    assert other.fingerprint == data.fingerprint


def test_a_cap_shrinks_only_the_training_split():
    data = Numbered(train_images=12)
    assert data.split("train").labels.bincount().tolist() == [3, 3, 3, 3]
    assert torch.equal(data.split("validation").indices, Numbered().split("validation").indices)


@pytest.mark.parametrize(
    ("settings", "names", "labels"),
    [
        ({"classes": ["dog", 1]}, ["dog", "bee"], {3: 0, 1: 1}),
        ({"positive_classes": ["cat"]}, ["not cat", "cat"], {0: 0, 1: 0, 2: 1, 3: 0}),
        ({"positive_classes": [0, "bee"]}, ["not ant nor bee", "ant or bee"], {0: 1, 1: 1, 2: 0, 3: 0}),
        ({"classes": [0, 2], "positive_classes": [0]}, ["cat", "ant"], {0: 1, 2: 0}),
    ],
)
def test_classes_make_a_task(settings, names, labels):
    data = Numbered(**settings)
    assert data.class_names == names
    assert data.fingerprint != Numbered().fingerprint
    for images in map(data.split, SPLITS):
        pairs = zip((images.indices % 4).tolist(), images.labels.tolist(), strict=True)
        assert set(pairs) == set(labels.items())


def test_a_number_is_a_name_where_classes_are_named_by_numbers():
    data = Numbered(classes=[1, 2])
    data.names = ["1", "10", "2", "3"]
    assert data.class_names == ["1", "2"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"root": " "}, "root must name a folder"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"batch_size": 10**9}, "batch_size must be"),
        ({"validation_share": float("nan")}, "validation_share must be"),
        ({"validation_share": 0.999}, "no images for the train split"),
        ({"train_images": -5}, "train_images must be"),
        ({"classes": ["cat"]}, "at least two classes"),
        ({"classes": ["cat", "dogs"]}, "'dogs', which is not a class. Did you mean dog"),
        ({"classes": [0, -1]}, "The classes are ant, bee, cat, dog"),
        ({"classes": ["cat", 2]}, "'cat' twice"),
        ({"positive_classes": []}, "at least one class"),
        ({"positive_classes": ANIMALS}, "not all of them"),
        ({"classes": [0, 1], "positive_classes": [2]}, "some of the classes in use"),
    ],
)
def test_bad_settings_are_named(settings, cause):
    with pytest.raises(UserError, match=cause):
        Numbered(**settings).split("train")


def test_an_epoch_has_each_image_once_in_an_order_that_the_seed_sets():
    data, state = Numbered(), torch.get_rng_state()
    epoch = numbers(data.train_dataloader())
    assert list(map(len, epoch)) == [64, 64, 52]
    assert sorted(chain(*epoch)) == data.split("train").indices.tolist()
    assert numbers(data.train_dataloader()) == epoch
    data.seed = 1
    assert numbers(data.train_dataloader()) != epoch
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("images", "batch_size", "sizes"), [(9, 4, [4, 4]), (10, 4, [4, 4, 2]), (3, 1, [1] * 3)]
)
def test_no_last_batch_has_a_single_image(images, batch_size, sizes):
    batches = Numbered(train_images=images, batch_size=batch_size).train_dataloader()
    assert list(map(len, numbers(batches))) == sizes
    assert len(batches) == len(sizes)


def test_ranks_take_equal_steps_and_validate_each_image_once():
    data = Numbered(train_images=32, batch_size=5)
    train = [numbers(on_rank(data, rank, 3).train_dataloader()) for rank in range(3)]
    assert [list(map(len, batches)) for batches in train] == [[5, 5]] * 3
    assert len(torch.tensor(train).unique()) == 30
    batches = [batch for rank in range(3) for batch in numbers(on_rank(data, rank, 3).val_dataloader())]
    assert sorted(chain(*batches)) == data.split("validation").indices.tolist()
    with pytest.raises(UserError, match="20 images, too few for 21 devices"):
        on_rank(data, 0, 21).val_dataloader()


class Recorder(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), {}

    def training_step(self, batch, _):
        self.seen.setdefault(self.current_epoch, []).extend(numbers([batch]))
        return self.weight * batch[0].sum()

    def validation_step(self, batch, _):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_resumed_run_sees_the_batches_of_an_uninterrupted_one(tmp_path, accelerator):
    def fit(checkpoint=None):
        model, saver = Recorder(), ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        trainer = Trainer(accelerator=accelerator, devices=1, max_epochs=3, callbacks=[saver], **quiet)
        trainer.fit(model, Numbered(), ckpt_path=checkpoint, weights_only=True)
        return model.seen

    whole = fit()
    assert whole[0] != whole[1] != whole[2]
    assert fit(tmp_path / "epoch=0.ckpt") == {1: whole[1], 2: whole[2]}


@pytest.mark.parametrize("module", DATA_MODULES)
def test_constructors_are_config_schemas(module):
    parser = ArgumentParser(exit_on_error=False)
    parser.add_subclass_arguments(ImageData, "data")
    config = parser.parse_args([f"--data={module.__name__}", "--data.root=absent", "--data.classes=[3, cat]"])
    data = parser.instantiate(config).data
    assert (type(data), data.root, data.classes, data.batch_size) == (module, "absent", [3, "cat"], 64)
