"""A network small enough to train and attack many times over on a CPU."""

import math
from collections import OrderedDict

from torch import nn

from lit_crdp.errors import check_count


class MLP(nn.Sequential):
    """One hidden layer of `width` ReLUs. With width 0, a linear classifier."""

    def __init__(
        self, classes: int = 10, input_shape: tuple[int, ...] = (1, 28, 28), width: int = 64
    ) -> None:
        check_count("width", width, at_least=0, at_most=2**16)
        values = math.prod(input_shape)
        hidden = {"hidden": nn.Linear(values, width), "relu": nn.ReLU()} if width else {}
        super().__init__(
            OrderedDict(flatten=nn.Flatten(), **hidden, output=nn.Linear(width or values, classes))
        )
