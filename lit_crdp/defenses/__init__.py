"""Defenses: LightningModules that train a classifier."""

from lit_crdp.defenses.augmentation import Augmentation
from lit_crdp.defenses.base import Defense, Learner
from lit_crdp.defenses.optimization import Optimization
from lit_crdp.defenses.single import CRDP, Adversarial, Standard

DEFENSES: tuple[type[Defense], ...] = (Standard, Adversarial, CRDP)

__all__ = [
    "CRDP",
    "DEFENSES",
    "Adversarial",
    "Augmentation",
    "Defense",
    "Learner",
    "Optimization",
    "Standard",
]
