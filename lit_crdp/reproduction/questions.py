"""What the CRDP paper measured, as questions that one evaluation of one run answers."""

from dataclasses import dataclass
from itertools import product
from statistics import mean
from typing import ClassVar

from lit_crdp.networks.coherent import MNIST_STD
from lit_crdp.networks.resnets import IMAGENET_STD
from lit_crdp.noise import Noise

# The paper normalises images before it perturbs them, and never says on which side its radii lie.
UNITS = ("pixel", "normalised")
PLACEMENTS = ("input", "first_layer")
# Under noise the paper's optimiser often collapses, which would leave its claims about noise untested.
TRAININGS = ("paper", "default")
STATED_RADIUS = {"mnist": 0.3, "cifar10": 0.1}
FIGURES = {6: ("laplace", 0.5), 7: ("laplace", 1.0), 8: ("gaussian", 0.5), 9: ("gaussian", 1.0)}
CALIBRATION_RADII = (0.03, 0.1, 0.3, 0.5, 1.0)  # the paper's text names only the first and the last
RADII = {
    ("mnist", "undefended"): (0.01, 0.1, 0.3),
    ("mnist", "adversarial"): (0.01, 0.1, 0.3, 0.5),
    ("mnist", "ensemble"): (0.01, 0.1, 0.3, 0.5),
    ("mnist", "hard vote"): (0.3,),
    ("cifar10", "undefended"): (0.01, 0.1, 0.3),
    ("cifar10", "adversarial"): (0.01, 0.1, 0.3, 0.5),
    ("cifar10", "ensemble"): (17 / 255, 0.5),
}
_DEVIATION = {"mnist": MNIST_STD, "cifar10": mean(IMAGENET_STD)}


def in_pixels(length: float, units: str, data: str = "mnist") -> float:
    return length * (_DEVIATION[data] if units == "normalised" else 1)


@dataclass(frozen=True)
class Cell:
    """The accuracy of one model of Tables 2 to 4 under one linf attack."""

    data: str
    model: str
    radius: float
    units: str
    attack: str

    @property
    def part(self) -> str:
        return self.data

    def __str__(self) -> str:
        return f"{self.data} {self.model}: {self.attack} attack at {self.radius:.3g} in {self.units} units"


@dataclass(frozen=True)
class Transfer:
    """The MNIST ensemble under the paper's attack on its first member (section 3.5.4)."""

    units: str
    data: ClassVar = "mnist"
    part: ClassVar = "mnist"

    def __str__(self) -> str:
        return f"mnist ensemble: transferred attack in {self.units} units"


@dataclass(frozen=True)
class Curve:
    """The certificates behind one curve of Figures 6 to 9."""

    figure: int
    calibration_radius: float
    units: str
    placement: str = "input"
    training: str = "paper"
    data: ClassVar = "mnist"
    part: ClassVar = "certificates"

    @property
    def noise(self) -> Noise:
        kind, epsilon = FIGURES[self.figure]
        radius = in_pixels(self.calibration_radius, self.units)
        return Noise(kind, privacy_epsilon=epsilon, calibration_radius=radius, placement=self.placement)

    def __str__(self) -> str:
        run = f"{self.placement}, {self.training} training"
        return f"figure {self.figure}: L {self.calibration_radius:g} in {self.units} units, {run}"


Question = Cell | Transfer | Curve


def cells(data: str, attack: str, *models: str) -> list[Cell]:
    """Every radius of these models, or of all, in both units."""
    return [
        Cell(data, model, radius, units, attack)
        for (name, model), radii in RADII.items()
        if name == data and model in (models or [model])
        for units, radius in product(UNITS, radii)
    ]


CURVES = [
    Curve(figure, radius, units, placement, training)
    for placement, training, figure, units, radius in product(
        PLACEMENTS, TRAININGS, FIGURES, UNITS, CALIBRATION_RADII
    )
]
