"""Small classifiers whose regions are known exactly."""

import torch
from torch import nn


class Rule(nn.Module):
    """A classifier with no parameters and no gradient, from a function that gives labels."""

    def __init__(self, function, classes=2):
        super().__init__()
        self.function, self.classes = function, classes

    def forward(self, inputs):
        return nn.functional.one_hot(self.function(inputs).long(), self.classes).float()


def half_plane(direction, offset):
    """Answers 1 where direction . x + offset > 0."""
    layer = nn.Linear(len(direction), 2).requires_grad_(False)
    layer.weight.zero_()[1] = torch.as_tensor(direction)
    layer.bias.zero_()[1] = offset
    return layer


def figure_1b():
    """Members, inputs, labels, pool and mass of appendix C.4."""
    directions = torch.tensor([[0.825, 0.565132728], [-0.825, 0.565132728]])
    inputs = torch.tensor([[0, 1], [-2.7, 1.1], [2.7, 1.1], [0, -2]])
    pool = inputs[:, None] + 0.999999 * torch.cat([directions, -directions])
    members = [half_plane(direction, 0.536876091) for direction in directions]
    return members, inputs, torch.tensor([1, 0, 0, 0]), pool, [1 / 2, 1 / 6, 1 / 6, 1 / 6]
