"""What the files of a run say, with enough about each figure to know what it may be compared with."""

import json
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lit_crdp.report.content import Percent
from lit_crdp.runs import Evaluation, RunFolder

BOUNDS = {"two_class": "two-class", "one_class": "one-class", "pixeldp": "PixelDP"}
TARGETS = {"network": "the network", "vote": "the vote", "draw": "one draw"}
_SECTIONS = ("model", "data", "certification", "trainer", "seed_everything")


class Data(NamedTuple):
    """Two figures are about the same images only if all of this is equal."""

    name: str
    split: str
    fingerprint: str

    def __str__(self) -> str:
        return f"{self.name} {self.split} images"


def data_names(data: Collection[Data]) -> dict[Data, str]:
    """Data that differ under one name are told apart by their fingerprints."""
    counts = Counter(map(str, set(data)))
    return {one: f"{one} [{one.fingerprint[:6]}]" if counts[str(one)] > 1 else str(one) for one in data}


class Claim(NamedTuple):
    """Curves share an axis only if all of this is equal."""

    data: Data
    norm: str
    bound: str
    inputs: str = "clean"

    @property
    def terms(self) -> str:
        return f"{BOUNDS[self.bound]} bound" + ", attacked inputs" * (self.inputs != "clean")

    def __str__(self) -> str:
        return f"{self.norm}, {self.terms}"


@dataclass(frozen=True)
class Measure:
    """A share of images. `outcomes` holds each image's part in it, by the image's index in its split."""

    name: str
    data: Data
    outcomes: pd.Series
    detail: str = ""

    @property
    def share(self) -> Percent:
        return Percent.of(self.outcomes.mean(), len(self.outcomes))


@dataclass(frozen=True)
class Certified:
    """One certification. If it stopped early, it answers for its `radii` and for no others."""

    claim: Claim
    rows: pd.DataFrame
    radii: list[float]
    detail: str
    summary: dict[str, Any]

    @property
    def stopped_early(self) -> bool:
        return self.summary["stopped_early"]

    @cached_property
    def reach(self) -> pd.Series:
        """Each image's radius if its answer is right, else NaN."""
        rows = self.rows.set_index("index")
        return rows["radius"].astype(float).where(rows["prediction"] == rows["label"])

    @property
    def furthest(self) -> float:
        return self.reach.fillna(0).max()

    def accuracy(self, radii: np.ndarray) -> np.ndarray:
        reached = np.sort(self.reach.dropna())
        return (len(reached) - np.searchsorted(reached, radii)) / len(self.reach)

    def at(self, radius: float) -> Measure:
        name = f"Certified at {self.claim.norm} {radius:g} ({self.claim.terms})"
        return Measure(name, self.claim.data, self.reach >= radius, self.detail)

    @property
    def main_radius(self) -> float:
        """The middle one of the radii that were asked for."""
        return self.radii[len(self.radii) // 2]


@dataclass(frozen=True)
class Attacked:
    data: Data
    rows: pd.DataFrame
    summary: dict[str, Any]

    @property
    def suite(self) -> str:
        """The name tells the effort, so that a weak attack is never ranked with a strong one."""
        effort = [f"{name} {value:.4g}" for name, value in sorted(self.summary.get("effort", {}).items())]
        share = [f"on {self.summary['share']:.0%} of images"] * (not self.is_full)
        return ", ".join([self.summary["attack"], *effort, *share])

    @property
    def is_full(self) -> bool:
        """An attack on a share of the images gives no robust accuracy."""
        return self.summary["share"] == 1

    @property
    def threat(self) -> str:
        return f"{self.summary['norm']} {self.summary['radius']:.4g}"

    @property
    def target(self) -> str:
        threshold = self.summary.get("vote_threshold")
        return TARGETS[self.summary["target"]] + (f" with threshold {threshold:g}" if threshold else "")

    @property
    def method(self) -> str:
        return f"{self.suite}; against {self.target}"

    @property
    def measure(self) -> Measure:
        name = f"Attacked at {self.threat} ({self.suite})"
        return Measure(name, self.data, self.rows.set_index("index")["robust"], f"against {self.target}")


class Results:
    """The finished evaluations of one run."""

    def __init__(self, folder: RunFolder, name: str | None = None) -> None:
        self.folder, self.name, self.config = folder, name or folder.name, folder.config
        self.training = folder.training if folder.trained else {}
        self.summary = folder.summary if folder.finished else {}

    @property
    def collapsed(self) -> bool:
        """Judged by the run's own test, or without one by its most informative evaluation."""
        if self.summary:
            return self.summary["status"] == "collapsed"
        return any(found.summary.get("collapsed") for found in self.evaluations("certify", "accuracy")[:1])

    def class_of(self, section: str) -> str:
        return self.config[section]["class_path"].rpartition(".")[2]

    def evaluations(self, *kinds: str) -> list[Evaluation]:
        """Most informative first: test before validation, whole curves, then more images and samples."""

        def rank(evaluation: Evaluation) -> tuple:
            summary, asked = evaluation.summary, self.config.get("certification") or {}
            return (
                summary["split"] != "test",
                summary.get("inputs", "clean") != "clean",
                summary.get("vote_threshold") != asked.get("vote_threshold"),
                bool(summary.get("stopped_early")),
                -summary["images"],
                -(summary.get("samples") or 0),
            )

        return sorted((found for kind in kinds for found in self.folder.evaluations(kind)), key=rank)

    def data(self, evaluation: Evaluation) -> Data:
        return Data(self.class_of("data"), evaluation.summary["split"], self.training["data_fingerprint"])

    @cached_property
    def certified(self) -> list[Certified]:
        """None for a collapsed run: a constant answer is certified at every radius, and means nothing."""
        found = [] if self.collapsed else self.evaluations("certify")
        return [self._certified(one) for one in found if not one.summary.get("collapsed")]

    def _certified(self, evaluation: Evaluation) -> Certified:
        summary = evaluation.summary
        early, threshold = summary["stopped_early"], summary["vote_threshold"]
        detail = (
            f"{'up to ' if early else ''}{summary['samples']:,} samples, "
            f"failure probability {summary['failure_probability']:g}"
            + (f", vote threshold {threshold:g}" if threshold is not None else "")
        )
        claim = Claim(self.data(evaluation), summary["norm"], summary["bound"], summary["inputs"])
        radii = sorted(map(float, summary["certified_accuracy"])) or [0.0]
        return Certified(claim, evaluation.rows, radii, detail, summary)

    @cached_property
    def attacked(self) -> list[Attacked]:
        """By norm and radius; at each, the most damaging first."""
        found = [Attacked(self.data(one), one.rows, one.summary) for one in self.evaluations("attack")]
        keys = ("norm", "radius", "robust_accuracy")
        return sorted(found, key=lambda attack: [attack.summary[key] for key in keys])

    @cached_property
    def answers(self) -> tuple[Measure, pd.Series] | None:
        """Clean accuracy, and the label of each image behind it."""
        for evaluation in self.evaluations("certify", "accuracy"):
            if evaluation.summary.get("inputs", "clean") == "clean":
                rows = evaluation.rows.set_index("index")
                right = rows["vote" if evaluation.kind == "certify" else "prediction"] == rows["label"]
                threshold = evaluation.summary.get("vote_threshold")
                detail = "plurality vote" if threshold is None else f"vote threshold {threshold:g}"
                detail = detail if evaluation.kind == "certify" else "one answer for each image"
                return Measure("Clean accuracy", self.data(evaluation), right, detail), rows["label"]
        return None

    def measures(self, radii: Mapping[Claim, set[float]] | None = None) -> list[Measure]:
        """Each share once. Whole curves are also read at the `radii` that other runs were asked for."""
        found = [self.answers[0]] if self.answers else []
        for certified in self.certified:
            others = set() if certified.stopped_early else (radii or {}).get(certified.claim, set())
            found += map(certified.at, sorted({*certified.radii, *others}))
        found += [attack.measure for attack in self.attacked]
        first: dict[tuple[str, Data], Measure] = {}
        for measure in found:
            first.setdefault((measure.name, measure.data), measure)
        return list(first.values())

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The config by dotted key, as the command line takes it, with what matters most first."""
        return dict(_flat({name: self.config[name] for name in _SECTIONS if name in self.config}))


def _flat(value: Any, key: str = "") -> Iterator[tuple[str, str | None]]:
    """Values are text, so that none is rounded."""
    if not isinstance(value, dict):
        yield key, value if value is None or isinstance(value, str) else json.dumps(value, default=str)
        return
    for name, inner in value.items():
        inner_key = key if name in ("init_args", "class_path") else f"{key}.{name}".lstrip(".")
        is_class = name == "class_path" and inner.startswith("lit_crdp.")
        yield from _flat(inner.rpartition(".")[2] if is_class else inner, inner_key)
