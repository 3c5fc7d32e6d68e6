"""The figures that the CRDP paper prints, in percent. Nothing here is measured."""

TITLES = {
    ("mnist", "undefended"): "Table 2",
    ("mnist", "adversarial"): "Table 3",
    ("mnist", "ensemble"): "Table 4",
    ("mnist", "hard vote"): "Section 3.5.4",
    ("cifar10", "undefended"): "Table 2",
    ("cifar10", "adversarial"): "Table 3",
    ("cifar10", "ensemble"): "Section 4.3",
}
# For each condition, one figure for each radius of questions.RADII.
ACCURACIES: dict[tuple[str, str], dict[str, tuple[float, ...]]] = {
    ("mnist", "undefended"): {
        "clean": (99.17, 99.17, 99.17),
        "partial": (99.04, 98.83, 97.63),
        "full": (98.36, 98.09, 96.14),
    },
    ("mnist", "adversarial"): {
        "clean": (99.32, 99.29, 99.21, 98.28),
        "partial": (99.23, 99.08, 98.54, 98.28),
    },
    # The text has 99.12 in place of the last one.
    ("mnist", "ensemble"): {"clean": (99.54, 99.50, 99.49, 99.44), "partial": (99.43, 99.29, 96.17, 95.12)},
    ("mnist", "hard vote"): {},
    ("cifar10", "undefended"): {
        "clean": (83.23, 83.23, 83.23),
        "partial": (66.56, 58.79, 56.50),
        "full": (26.45, 0.75, 0.23),
    },
    ("cifar10", "adversarial"): {
        "clean": (85.45, 84.71, 83.93, 83.09),
        "partial": (72.25, 71.43, 68.34, 65.08),
    },
    # It calls this robust accuracy, and gives the same figure at both radii.
    ("cifar10", "ensemble"): {"clean": (82.12, 82.12), "full": (64.03, 64.03)},
}
MAJORITY_RIGHT = 78.0  # under the transferred attack
QUOTED_RADIUS = 0.5
CERTIFIED_AT_QUOTED_RADIUS = {(6, 1.0): 80.0, (6, 0.03): 45.0}  # by figure and L
