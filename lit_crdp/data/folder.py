"""A user's own images, one folder a class."""

import math
import os
import unicodedata
import warnings
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Any

from lit_crdp.data.decoding import EXTENSIONS, UNREADABLE_EXTENSIONS, ImageFiles, Shape, natural_shape
from lit_crdp.data.images import Images, spread_order
from lit_crdp.data.module import SPLITS, ImageData, Source
from lit_crdp.errors import UserError, check_choice, check_count, check_number

MOST_IMAGE_SIDE = 1024
_MOST_INFERRED_SIDE = 224
_FILES_INSPECTED = 64
_SPLIT_FOLDERS = {
    "train": "train",
    "training": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


class ImageFolder(ImageData):
    """Image files in root/train/CLASS, root/test/CLASS and root/val/CLASS, or just in root/CLASS."""

    def __init__(
        self,
        root: str,
        image_size: int | tuple[int, int] | None = None,
        channels: int | None = None,
        test_share: float = 0.2,
        memory_gb: float = 2.0,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            root: The folder that holds the split folders or the class folders.
            image_size: A side, or [height, width]. By default the files' median size, shrunk to fit 224.
            channels: 1 for grey, 3 for colour. By default 1 if the files are grey.
            test_share: Share of each class that is held out for testing, where there is no test folder.
            memory_gb: A split whose pixels need more gigabytes than this is read anew for each batch.
        """
        super().__init__(root, **kwargs)
        self.image_size = (image_size, image_size) if isinstance(image_size, int) else image_size
        for side in self.image_size or ():
            check_count("image_size", side, at_most=MOST_IMAGE_SIDE)
        if channels not in (None, 1, 3):
            raise UserError(f"channels must be 1 or 3, not {channels!r}.")
        check_number("test_share", test_share, above=0, below=1)
        check_number("memory_gb", memory_gb, at_least=0)
        self.channels, self.test_share, self.memory_gb = channels, test_share, memory_gb
        self._ready: dict[str, Images] = {}

    def read(self) -> Source:
        found = {name: _class_files(folder) for name, folder in _split_folders(Path(str(self.root))).items()}
        names = sorted(
            set().union(*found.values())
        )  # over all splits, so that a missing class shifts no label
        if untrained := [name for name in names if name not in found.get("train", names)]:
            warnings.warn(f"{self.root} has no training images of {', '.join(untrained)}.", stacklevel=1)
        files = {
            split: [(path, label) for label, name in enumerate(names) for path in classes.get(name, [])]
            for split, classes in {"train": {}, **found}.items()
        }
        shape = self._shape([path for path, _ in files["train"] or files.get("test") or files["validation"]])
        splits = {
            split: Images.of(ImageFiles.of([path for path, _ in rows], shape), [label for _, label in rows])
            for split, rows in files.items()
        }
        if "test" not in splits:
            count = max(1, round(self.test_share * len(splits["train"])))
            splits["test"], splits["train"] = splits["train"].divide(count)
        return Source(names, splits)

    def split(self, name: str) -> Images:
        name = check_choice("split", name, SPLITS)
        if name not in self._ready:
            images = super().split(name)
            if (
                isinstance(images.pixels, ImageFiles)
                and math.prod(images.pixels.shape) <= self.memory_gb * 1e9
            ):
                images = replace(images, pixels=images.pixels.decode())
            self._ready[name] = images
        return self._ready[name]

    def files(self, name: str) -> dict[int, str]:
        """The file behind each `index` of a split's results."""
        images = super().split(name)
        assert isinstance(images.pixels, ImageFiles)
        return dict(zip(images.indices.tolist(), images.pixels.paths, strict=True))

    def setup(self, stage: str) -> None:
        """Decode every file before training, so that a broken one does not end the run hours later."""
        for name in SPLITS if stage == "fit" else ():
            pixels = self.split(name).pixels
            if isinstance(pixels, ImageFiles):
                for start in range(0, pixels.shape[0], self.batch_size):
                    pixels[start : start + self.batch_size].decode()

    def _shape(self, paths: list[str]) -> Shape:
        if self.channels and self.image_size:
            return self.channels, *self.image_size
        rows = spread_order(len(paths))[:_FILES_INSPECTED]
        shapes = [natural_shape(paths[row], _MOST_INFERRED_SIDE) for row in rows]
        channels, heights, widths = zip(*shapes, strict=True)
        sides = median_low(heights), median_low(widths)
        shrink = min(1, _MOST_INFERRED_SIDE / max(sides))
        height, width = self.image_size or (max(1, round(side * shrink)) for side in sides)
        return self.channels or max(channels), height, width


def _split_folders(root: Path) -> dict[str, Path]:
    root = root.expanduser()
    if not root.is_dir():
        raise UserError(f"root must be a folder of images, and {root.absolute()} is not a folder.")
    folders = _subfolders(root)
    named = [folder for folder in folders if folder.name.lower() in _SPLIT_FOLDERS]
    if not any(map(_subfolders, named)):  # a folder "train" full of images is the class of trains
        if named and len(named) == len(folders):
            raise UserError(f"{named[0]} must hold one folder for each class, with the images inside.")
        for folder in folders:
            if any(inner.name.lower() == "train" and _subfolders(inner) for inner in _subfolders(folder)):
                raise UserError(f"{folder.name} holds splits, not one class. Set root to {folder}.")
        return {"train": root}
    splits = {_SPLIT_FOLDERS[folder.name.lower()]: folder for folder in named}
    if len(splits) < len(named):
        raise UserError(
            f"{root} has two folders for one split: {', '.join(folder.name for folder in named)}."
        )
    return splits


def _class_files(folder: Path) -> dict[str, list[str]]:
    classes: dict[str, list[str]] = {}
    for subfolder in _subfolders(folder):
        if paths := _image_paths(subfolder):
            # macOS and Linux spell accents differently.
            classes.setdefault(unicodedata.normalize("NFC", subfolder.name), []).extend(paths)
    if not classes:
        raise UserError(
            f"{folder} must hold one folder for each class, with images ({', '.join(EXTENSIONS)}) inside."
        )
    return classes


def _subfolders(folder: Path) -> list[Path]:
    return [Path(entry.path) for entry in _entries(folder) if entry.is_dir()]


def _image_paths(folder: str | Path) -> list[str]:
    paths = []
    for entry in _entries(folder):
        if entry.is_dir(follow_symlinks=False):
            paths += _image_paths(entry.path)
        elif entry.name.lower().endswith(EXTENSIONS + UNREADABLE_EXTENSIONS):
            paths.append(entry.path)
    return paths


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """What a file manager would show, in one order on every system."""
    try:
        with os.scandir(folder) as entries:
            shown = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise UserError(f"Cannot list {folder}: {error.strerror}.") from error
    return sorted(shown, key=lambda entry: unicodedata.normalize("NFC", entry.name))
