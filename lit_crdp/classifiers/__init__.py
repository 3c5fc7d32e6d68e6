"""Randomized classifiers, and ensembles that vote."""

from lit_crdp.classifiers.base import Classifier, abstains, answers, guarantee_of, is_randomized
from lit_crdp.classifiers.ensembles import VOTES, Committee, Mixture, combine
from lit_crdp.classifiers.noisy import Noisy
from lit_crdp.classifiers.weight_noisy import WeightNoisy

__all__ = [
    "VOTES",
    "Classifier",
    "Committee",
    "Mixture",
    "Noisy",
    "WeightNoisy",
    "abstains",
    "answers",
    "combine",
    "guarantee_of",
    "is_randomized",
]
