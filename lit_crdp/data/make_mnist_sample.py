"""Write the bundled sample from the full data set: python -m lit_crdp.data.make_mnist_sample ROOT"""

import lzma
import sys
from pathlib import Path

import numpy as np

from lit_crdp.data.datasets import MNIST, MNIST_SAMPLE


def write_sample(root: str, path: Path) -> None:
    """Training pixels and labels, then test pixels and labels, as four NumPy arrays in one xz stream."""
    splits = MNIST(root).read().splits
    with lzma.open(path, "wb") as file:
        for name, count in (("train", 6_000), ("test", 1_000)):
            sample = splits[name].sample(count)
            np.lib.format.write_array(file, np.asarray(sample.pixels))
            np.lib.format.write_array(file, sample.labels.byte().numpy())


if __name__ == "__main__":
    write_sample(sys.argv[1], MNIST_SAMPLE)
