"""Random changes to a whole batch, on its device."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_crdp.errors import check_count, check_number


@dataclass
class Augmentation:
    """Each training image gets its own changes. Pixels that come from outside the image are black.

    Args:
        shift: Move by up to this many whole pixels in each direction, as a padded random crop does.
        flip: Mirror half of the images from left to right.
        rotate: Turn by up to this many degrees.
    """

    shift: int = 0
    flip: bool = False
    rotate: float = 0.0

    def __post_init__(self) -> None:
        check_count("augmentation.shift", self.shift, at_least=0)
        check_number("augmentation.rotate", self.rotate, at_least=0, at_most=180)

    def __call__(self, images: Tensor) -> Tensor:
        if not (self.shift or self.flip or self.rotate):
            return images
        count, _, height, width = images.shape
        angle = images.new_empty(count).uniform_(-1, 1) * math.radians(self.rotate)
        cos, sin = angle.cos(), angle.sin()
        mirror = 1 - 2 * torch.empty_like(angle).bernoulli_(0.5 * self.flip)
        across, down = images.new_empty(2, count).random_(-self.shift, self.shift + 1)
        first_row = [mirror * cos, -sin * height / width, across * 2 / width]
        second_row = [mirror * sin * width / height, cos, down * 2 / height]
        maps = torch.stack(first_row + second_row, dim=1).reshape(count, 2, 3)
        with torch.autocast(images.device.type, enabled=False):
            grid = nn.functional.affine_grid(maps, list(images.shape), align_corners=False)
            return nn.functional.grid_sample(images, grid, align_corners=False).clamp_(0, 1)
