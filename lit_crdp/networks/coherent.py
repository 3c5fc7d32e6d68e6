"""The CRDP paper's network for MNIST."""

from collections import OrderedDict

from torch import nn

from lit_crdp.errors import UserError
from lit_crdp.networks.preprocessing import Normalize

MNIST_MEAN, MNIST_STD = 0.1307, 0.3081
_MOST_PIXELS = 128 * 128  # the first linear layer has 4,096 weights for each


class CoherentCNN(nn.Sequential):
    """Two 5 x 5 convolutions with pooling, then two linear layers (CRDP paper, section 3.4.2).

    Pooling comes before each ReLU: the two commute, and this order does a quarter of the ReLU's work.
    """

    def __init__(self, classes: int = 10, input_shape: tuple[int, int, int] = (1, 28, 28)) -> None:
        channels, height, width = input_shape
        if min(height, width) < 4 or height * width > _MOST_PIXELS:
            raise UserError(
                f"CoherentCNN takes images from 4 x 4 to 128 x 128, not {height} x {width}. "
                "Set the data's image_size, or choose a ResNet."
            )
        super().__init__(
            OrderedDict(
                normalize=Normalize([MNIST_MEAN], [MNIST_STD]),
                conv1=nn.Conv2d(channels, 32, 5, padding=2),
                pool1=nn.MaxPool2d(2),
                relu1=nn.ReLU(),
                conv2=nn.Conv2d(32, 64, 5, padding=2),
                pool2=nn.MaxPool2d(2),
                relu2=nn.ReLU(),
                flatten=nn.Flatten(),
                linear1=nn.Linear(64 * (height // 4) * (width // 4), 1024),
                relu3=nn.ReLU(),
                linear2=nn.Linear(1024, classes),
            )
        )
