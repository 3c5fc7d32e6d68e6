"""How much of the paper's work a reproduction does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lit_crdp.reproduction.questions import CURVES, FIGURES, UNITS, Cell, Curve, Question, Transfer, cells


@dataclass(frozen=True)
class Scale:
    """
    Args:
        questions: In the order of work, each with its number of test images. None is all of them.
        settings: Changes to the presets, for each data set.
        training_steps: For each data set, fewer and longer steps for the attack that training uses.
        model_for_each_radius: Train at each radius of Tables 3 and 4, or only at the paper's stated one.
        reductions: In words, for the report.
    """

    name: str
    questions: Mapping[Question, int | None]
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    training_steps: Mapping[str, int] = field(default_factory=dict)
    model_for_each_radius: bool = True
    reductions: str = ""


def _on(images: int | None, *questions: Question) -> dict[Question, int | None]:
    return dict.fromkeys(questions, images)


_TRANSFERS = [Transfer(units) for units in UNITS]
FULL = Scale(
    "full",
    _on(None, *cells("mnist", "paper"), *_TRANSFERS, *cells("mnist", "standard"))
    | _on(None, *CURVES)
    | _on(None, *cells("cifar10", "paper"))
    | _on(1000, *cells("cifar10", "standard")),
)

_SINGLE = ("undefended", "adversarial")
_SHORT_TRAINING = {"trainer.precision": None, "trainer.limit_val_batches": 1}
# The suite's long attacks cost the same for few images as for many, so few cells can have it.
_UNDER_THE_SUITE = [
    Cell("mnist", "undefended", 0.3, "pixel", "standard"),
    Cell("mnist", "adversarial", 0.5, "pixel", "standard"),
    Cell("mnist", "adversarial", 0.3, "pixel", "standard"),
    Cell("mnist", "ensemble", 0.5, "pixel", "standard"),
    Cell("mnist", "undefended", 0.3, "normalised", "standard"),
    Cell("mnist", "adversarial", 0.3, "normalised", "standard"),
    Cell("mnist", "ensemble", 0.3, "pixel", "standard"),
]
# At epsilon 0.5, L = 0.5 is the run that L = 1 is at epsilon 1, and so costs nothing.
_FEW_CURVES = [
    *(Curve(6, 1.0, units) for units in UNITS),
    Curve(7, 1.0, "pixel"),
    Curve(6, 0.03, "pixel"),
    *(Curve(figure, 1.0, units, training="default") for figure in FIGURES for units in UNITS),
    *(Curve(figure, 0.5, units, training="default") for figure in (6, 8) for units in UNITS),
]
REDUCED = Scale(
    "reduced",
    _on(100, *cells("mnist", "paper", *_SINGLE), *cells("mnist", "apgd-ce", *_SINGLE))
    | _on(200, *_TRANSFERS)
    | _on(100, *cells("mnist", "paper", "ensemble"))
    | _on(100, *(cell for cell in cells("mnist", "apgd-ce", "ensemble") if cell.radius >= 0.3))
    | _on(150, *_FEW_CURVES)
    | _on(
        30,
        *cells("cifar10", "paper", "undefended"),
        *(cell for cell in cells("cifar10", "paper", "adversarial") if cell.units == "pixel"),
        Cell("cifar10", "undefended", 0.1, "pixel", "standard"),
        Cell("cifar10", "adversarial", 0.1, "pixel", "standard"),
    )
    | _on(100, *_UNDER_THE_SUITE)
    | _on(150, Curve(6, 1.0, "pixel", "first_layer")),
    settings={
        "mnist": _SHORT_TRAINING
        | {
            "data.root": None,
            "trainer.max_epochs": 3,
            "certification.samples": 500,
            "certification.validation_images": 0,
        },
        "cifar10": _SHORT_TRAINING
        | {
            "data.train_images": 5000,
            "data.validation_share": 0.002,
            "model.network_args": {"frozen": True, "size": 64},
            "trainer.max_epochs": 1,
            "certification.images": 500,
        },
    },
    training_steps={"mnist": 5, "cifar10": 2},
    model_for_each_radius=False,
    reductions=(
        "MNIST: 3 epochs on 5,400 digits, with 5 attack steps in training and 500 samples for each "
        "certificate. CIFAR-10: one epoch on 5,000 images at 64 x 64, with 2 attack steps in training. "
        "Models are trained at the paper's stated radius only, in bfloat16 where the hardware has it."
    ),
)
SCALES = {scale.name: scale for scale in (FULL, REDUCED)}
