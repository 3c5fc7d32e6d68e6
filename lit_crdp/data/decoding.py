"""Image files as people have them, turned into 8-bit pixels of one shape."""

import hashlib
import unicodedata
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from os import fsencode
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from lit_crdp.errors import UserError

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
EXTENSIONS = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".pgm", ".ppm", ".tif", ".tiff", ".webp")
UNREADABLE_EXTENSIONS = (".avif", ".heic", ".heif", ".jxl")  # named in an error, not passed over
MOST_FILE_PIXELS = 64_000_000
_MOST_THREADS = 8
_FEWEST_BYTES_WORTH_THREADS = 4096  # a smaller file takes longer in Python than in the decoder
_FILES_HASHED = 100

Shape = tuple[int, int, int]


def read_image(path: str | Path, input_shape: Sequence[int]) -> Tensor:
    """One file as float32 pixels in [0, 1], shaped (channels, height, width), exactly as folders are read."""
    return torch.from_numpy(_decode(path, input_shape).copy()).float().div_(255)


def natural_shape(path: str | Path, side: int) -> Shape:
    """The (channels, height, width) of a file. One far larger than `side` may be measured scaled down."""
    with _opened(path, side) as image:
        return 1 if Image.getmodebase(image.mode) == "L" else 3, image.height, image.width


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """Pixels that are still on the disk. Indexing selects files, as it would rows of a tensor."""

    paths: np.ndarray  # of str
    shape: tuple[int, int, int, int]

    @classmethod
    def of(cls, paths: Sequence[str] | np.ndarray, input_shape: Shape) -> "ImageFiles":
        return cls(np.asarray(paths, dtype=object), (len(paths), *input_shape))

    def __getitem__(self, positions: Tensor | slice) -> "ImageFiles":
        rows = positions.cpu().numpy() if isinstance(positions, Tensor) else positions
        return self.of(self.paths[rows], self.shape[1:])

    def decode(self) -> Tensor:
        pixels = np.empty(self.shape, dtype=np.uint8)

        def fill(row: int) -> None:
            pixels[row] = _decode(self.paths[row], self.shape[1:])

        if all(_size(path) < _FEWEST_BYTES_WORTH_THREADS for path in self._some(4)):
            list(map(fill, range(len(pixels))))
        else:
            with ThreadPoolExecutor(min(_MOST_THREADS, torch.get_num_threads())) as pool:
                list(pool.map(fill, range(len(pixels))))
        return torch.from_numpy(pixels)

    def identity(self) -> bytes:
        """Every file's name and size, and the content of some. Moving or copying the folder keeps it."""
        digest = hashlib.sha256()
        for path in self.paths:
            name = unicodedata.normalize("NFC", Path(path).name)
            digest.update(fsencode(f"{name}/{_size(path)}/"))
        for path in self._some(_FILES_HASHED):
            with _naming(path), Path(path).open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return digest.digest()

    def _some(self, count: int) -> np.ndarray:
        return self.paths[:: max(1, len(self.paths) // count)]


def _size(path: str) -> int:
    with _naming(path):
        return Path(path).stat().st_size


@contextmanager
def _naming(path: str | Path) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError as error:
        raise UserError(f"Cannot read the image {path}: it is none of {', '.join(FORMATS)}.") from error
    except Exception as error:  # Pillow's decoders raise many types for a damaged file
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read the image {path}: {str(cause).rstrip('.')}.") from error


@contextmanager
def _opened(path: str | Path, side: int) -> Iterator[Image.Image]:
    """The upright image. A JPEG is decoded at a fraction of its size where that leaves twice `side`."""
    # Given a path, Pillow would map a TIFF into memory, and scramble one that is rotated.
    with _naming(path), Path(path).open("rb") as file, Image.open(file, formats=FORMATS) as image:
        if image.width * image.height > MOST_FILE_PIXELS:
            raise ValueError(
                f"{image.width} x {image.height} is over the limit of {MOST_FILE_PIXELS:,} pixels"
            )
        image.draft(None, (2 * side, 2 * side))
        ImageOps.exif_transpose(image, in_place=True)
        yield image


def _decode(path: str | Path, input_shape: Sequence[int]) -> np.ndarray:
    channels, height, width = input_shape
    with _opened(path, max(height, width)) as image:
        image = _opaque(_eight_bit(image)).convert("L" if channels == 1 else "RGB")
        if image.size != (width, height):
            image = image.resize((width, height), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)


def _eight_bit(image: Image.Image) -> Image.Image:
    """Scale 16-bit grey, which Pillow's own conversion would clip to white."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 65_535:
        raise ValueError("its values have no known range; save it with 8 or 16 bits")
    return Image.fromarray(((values.astype(np.uint32) + 128) // 257).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
