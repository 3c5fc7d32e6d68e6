"""Draw Figure 1b of Gnecco-Heredia et al. (2023): a mixture of two lines beats every single line.

python examples/figure_1b.py [FILE]
"""

import sys

import torch
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from torch import nn

from lit_crdp import Mixture, analyze

RADIUS, OFFSET = 1.0, 0.536876091
DIRECTIONS = torch.tensor([[0.825, 0.565132728], [-0.825, 0.565132728]])
INPUTS, LABELS = torch.tensor([[0, 1], [-2.7, 1.1], [2.7, 1.1], [0, -2]]), torch.tensor([1, 0, 0, 0])
MASS = [1 / 2, 1 / 6, 1 / 6, 1 / 6]
CLASS_COLOURS, MEMBER_COLOURS = ("tab:blue", "tab:red"), ("tab:green", "tab:orange")


def half_plane(direction):
    """Answers 1 where direction . x + OFFSET > 0."""
    member = nn.Linear(2, 2).requires_grad_(False)
    member.weight.zero_()[1] = direction
    member.bias.zero_()[1] = OFFSET
    return member


def draw_plane(axes, analysis):
    across = torch.tensor([-4.0, 4.0])
    for number, (direction, colour) in enumerate(zip(DIRECTIONS, MEMBER_COLOURS, strict=True)):
        boundary = -(OFFSET + direction[0] * across) / direction[1]
        axes.plot(
            across, boundary, colour, label=f"$f_{number + 1}$, risk {analysis.member_risks[number]:.3f}"
        )
        axes.fill_between(across, boundary, 9, color=colour, alpha=0.1)
    for number, (point, label) in enumerate(zip(INPUTS.tolist(), LABELS, strict=True)):
        axes.add_patch(Circle(point, RADIUS, color=CLASS_COLOURS[label], alpha=0.2))
        axes.plot(*point, "o", color=CLASS_COLOURS[label])
        text = f"$x_{number + 1}$, class {label}\ngap {analysis.gaps[number]:g}"
        axes.annotate(text, point, (0, 7), textcoords="offset points", ha="center", size="small")
    axes.set(xlim=(-4, 4), ylim=(-3.3, 2.6), aspect="equal", title="Each line answers 1 on its shaded side")
    axes.legend(loc="lower left")


def draw_thresholds(axes, analysis):
    curve = analysis.threshold_risks
    axes.stairs(list(curve.values()), [*curve, 1], baseline=None, linewidth=2, label="Threshold classifier")
    axes.axhline(analysis.member_risks.min(), color="grey", linestyle=":", label="Best line")
    axes.axhline(analysis.risk, color="black", linestyle="--", label=f"Mixture, risk {analysis.risk:g}")
    axes.set(xlabel="Threshold alpha", ylabel="Adversarial risk", title="One threshold does better still")
    axes.legend()


def main(path="figure_1b.png"):
    mixture = Mixture([half_plane(direction) for direction in DIRECTIONS])
    pool = INPUTS[:, None] + 0.999999 * RADIUS * torch.cat([DIRECTIONS, -DIRECTIONS])
    analysis = analyze(mixture, INPUTS, LABELS, norm="l2", radius=RADIUS, pool=pool, mass=MASS)
    figure = Figure((11, 4.6), layout="constrained")
    plane, thresholds = figure.subplots(1, 2, width_ratios=(3, 2))
    draw_plane(plane, analysis)
    draw_thresholds(thresholds, analysis)
    figure.savefig(path)
    print(f"Risk {analysis.risk:.4f}, mean gap {analysis.gap:.4f}. {analysis.verdict.text} Wrote {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
