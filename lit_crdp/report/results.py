"""What the files of a run say."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

from lit_crdp.conventions import VOTE_SETTINGS
from lit_crdp.outside import is_import_path
from lit_crdp.report.measures import Answers, Attacked, Certified, Claim, Data, Measure
from lit_crdp.runs import Evaluation, RunFolder

_SECTIONS = ("model", "data", "certification", "trainer", "seed_everything")
_CLAIM = ("norm", "bound", "radii", "samples", "failure_probability")
_FIRST_RELEASE = "It was made by version 0.1.0, which masked gradients could fool. Repeat its command."


class Results:
    """The finished evaluations of one run."""

    def __init__(self, folder: RunFolder, name: str | None = None, check: bool = True) -> None:
        self.folder, self.name, self.config = folder, name or folder.name, folder.config
        if check and folder.trained:
            folder.check_whole()
        self.training = folder.training if folder.trained else {}
        self.summary = folder.summary if folder.finished else {}
        self.split_fingerprints: dict[str, str] = self.training.get("split_fingerprints", {})

    @property
    def seed(self) -> int:
        return self.config["seed_everything"]

    @property
    def description(self) -> str:
        parts = [f"{self.class_of('model')} on {self.class_of('data')}", self.settings.get("model.network")]
        if self.certified and (noise := self.certified[0].summary["noise"]):
            parts.append(
                f"{noise['kind'].rpartition('.')[2].capitalize()} noise of scale {noise['scale']:.4g}"
            )
        if epochs := self.training.get("epochs"):
            parts.append(f"{epochs} epoch{'s' * (epochs != 1)}")
        return " · ".join(filter(None, [*parts, f"seed {self.seed}"]))

    @property
    def collapsed(self) -> bool:
        """Judged by the run's own test, or without one by its most informative evaluation."""
        if self.summary:
            return self.summary["status"] == "collapsed"
        return any(found.summary.get("collapsed") for found in self.evaluations("certify", "accuracy")[:1])

    def class_of(self, section: str) -> str:
        return self.config[section]["class_path"].rpartition(".")[2]

    def evaluations(self, *kinds: str) -> list[Evaluation]:
        """Most informative first: test images, the run's own question, more images, a curve, more samples."""

        def rank(evaluation: Evaluation) -> tuple:
            summary, settings = evaluation.summary, evaluation.settings
            return (
                summary["split"] != "test",
                summary.get("inputs", "clean") != "clean",
                self._departures(settings, VOTE_SETTINGS),
                self._departures(settings, _CLAIM) if evaluation.kind == "certify" else 0,
                -summary["images"],
                bool(summary.get("stopped_early")),
                -(summary.get("samples") or 0),
            )

        return sorted((found for kind in kinds for found in self.folder.evaluations(kind)), key=rank)

    def _departures(self, settings: Mapping[str, Any], keys: Iterable[str]) -> int:
        """In how many of these an evaluation's settings are not those of the run's config."""
        asked = self.config.get("certification") or {}
        return sum(_canonical(key, settings.get(key)) != _canonical(key, asked.get(key)) for key in keys)

    def data(self, evaluation: Evaluation) -> Data:
        split = evaluation.summary["split"]
        return Data(
            self.class_of("data"),
            split,
            self.split_fingerprints.get(split, self.training["data_fingerprint"]),
        )

    @cached_property
    def certified(self) -> list[Certified]:
        """None for a collapsed run: a constant answer is certified at every radius, and means nothing."""
        found = [] if self.collapsed else self.evaluations("certify")
        return [self._certified(one) for one in found if _has_figures(one.summary)]

    @property
    def doubts(self) -> list[str]:
        """Why a figure is missing, and what an attack could not rule out."""
        missing = (one.summary["out_of_reach"].values() for one in self.evaluations("certify"))
        return [*dict.fromkeys(chain.from_iterable(missing)), *self.attack_doubts]

    @property
    def attack_doubts(self) -> list[str]:
        found = (
            f"Attack at {summary['norm']} {summary['radius']:.4g}: {doubt}"
            if "radius" in summary
            else f"Attacked curve in {summary['norm']}: {doubt}"
            for summary in (one.summary for one in self.evaluations("attack", "analysis", "curve"))
            for doubt in summary.get(
                "doubts", [_FIRST_RELEASE] * is_import_path(self.settings.get("model.network"))
            )
        )
        return list(dict.fromkeys(found))

    @property
    def comparable(self) -> list[Certified]:
        """The certifications of its most informative split. The others would clutter a comparison."""
        return [one for one in self.certified if one.claim.data == self.certified[0].claim.data]

    @property
    def curves(self) -> list[Certified]:
        """The most informative one of each claim, or with the same vote one that did not stop early."""
        found: dict[Claim, Certified] = {}
        for one in self.comparable:
            first = found.setdefault(one.claim, one)
            if first.stopped_early and not one.stopped_early and _vote(one.summary) == _vote(first.summary):
                found[one.claim] = one
        return list(found.values())

    def _certified(self, evaluation: Evaluation) -> Certified:
        summary = evaluation.summary
        early, threshold = summary["stopped_early"], summary["vote_threshold"]
        detail = (
            f"{'up to ' if early else ''}{summary['samples']:,} samples, "
            f"failure probability {summary['failure_probability']:g}"
            + (f", vote threshold {threshold:g}" if threshold is not None else "")
            + ", soft scores" * (evaluation.settings.get("scores") == "soft")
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
    def bare_attacks(self) -> list[Attacked]:
        """On the network without noise: at each radius, the most damaging full attack."""
        found = [Attacked(self.data(one), one.rows, one.summary) for one in self.folder.evaluations("bare")]
        found.sort(key=lambda attack: (attack.summary["radius"], -attack.summary["robust_accuracy"]))
        return list({attack.threat: attack for attack in found if attack.is_full}.values())

    @cached_property
    def own_attacks(self) -> list[Attacked]:
        """The full attacks on the classifier that the run is about. If it is certified, that is its vote."""
        own, plain = _vote(self.config.get("certification") or {}), _vote({})
        return [
            attack
            for attack in self.attacked
            if attack.is_full
            and _vote(attack.summary) in ([own] if self.certified else [own, plain])
            and (attack.summary["target"] == "vote" or not self.certified)
        ]

    @property
    def main_attack(self) -> Attacked | None:
        """The most damaging one, by preference on test images and at the threat that the run is meant for."""
        threat = self.settings.get("model.attack.norm"), float(self.settings.get("model.attack.radius") or 0)
        if self.certified:
            threat = self.certified[0].claim.norm, self.certified[0].main_radius

        def rank(attack: Attacked) -> tuple:
            summary = attack.summary
            return (
                summary["split"] != "test",
                (summary["norm"], summary["radius"]) != threat,
                summary["robust_accuracy"],
            )

        return min(self.own_attacks, key=rank, default=None)

    @property
    def headline(self) -> list[Measure]:
        """Clean, certified and attacked accuracy, as far as the run has them."""
        found = [self.answers.accuracy] if self.answers else []
        found += [main.at(main.main_radius) for main in self.certified[:1]]
        return found + [attack.measure for attack in [self.main_attack] if attack]

    @cached_property
    def answers(self) -> Answers | None:
        for evaluation in self.evaluations("certify", "accuracy"):
            summary = evaluation.summary
            if summary.get("inputs", "clean") == "clean":
                rows, certified = evaluation.rows.set_index("index"), evaluation.kind == "certify"
                answers = rows["vote" if certified else "prediction"]
                right = answers == rows["label"]
                voted = certified or summary["single_draw_accuracy"] != summary["accuracy"]
                threshold = summary.get("vote_threshold")
                vote = "plurality vote" if threshold is None else f"vote threshold {threshold:g}"
                clean = Measure("Clean accuracy", self.data(evaluation), right, vote if voted else "no vote")
                return Answers(
                    clean, rows["label"], summary["single_draw_accuracy"] if voted else None, answers
                )
        return None

    def measures(self, radii: Mapping[Claim, set[float]] | None = None) -> list[Measure]:
        """Each share once. Whole curves are also read at the `radii` that other runs were asked for."""
        found = [self.answers.accuracy] if self.answers else []
        for certified in self.comparable:
            others = filter(certified.answers_for, (radii or {}).get(certified.claim, set()))
            found += map(certified.at, sorted({*certified.radii, *others}))
        found += [attack.measure for attack in [*self.own_attacks, *self.attacked]]
        first: dict[tuple[str, Data], Measure] = {}
        for measure in found:
            first.setdefault((measure.name, measure.data), measure)
        return list(first.values())

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The config by dotted key, as the command line takes it, with what matters most first."""
        return flat_settings(self.config)


def share_split_fingerprints(runs: Sequence[Results]) -> None:
    """The first release fingerprinted the whole data alone. A later run on the same data knows its splits."""
    known = {
        run.training["data_fingerprint"]: run.split_fingerprints for run in runs if run.split_fingerprints
    }
    for run in runs:
        run.split_fingerprints = known.get(run.training.get("data_fingerprint"), {})


def flat_settings(config: Mapping[str, Any]) -> dict[str, Any]:
    return dict(_flat({name: config[name] for name in _SECTIONS if name in config}))


def _canonical(key: str, value: Any) -> Any:
    """A config keeps a setting as it was typed, and an evaluation as it was understood."""
    if isinstance(value, list):
        return sorted(set(value))
    return value.lower() if isinstance(value, str) else "hard" if key == "scores" else value


def _vote(settings: Mapping[str, Any]) -> list[Any]:
    return [_canonical(key, settings.get(key)) for key in VOTE_SETTINGS]


def _has_figures(summary: Mapping[str, Any]) -> bool:
    has_curve = not summary["stopped_early"] and summary["reach"] is not None
    return not summary.get("collapsed") and (has_curve or bool(summary["certified_accuracy"]))


def _flat(value: Any, key: str = "") -> Iterator[tuple[str, str | None]]:
    """Values are text, so that none is rounded."""
    if not isinstance(value, dict):
        yield key, value if value is None or isinstance(value, str) else json.dumps(value, default=str)
        return
    for name, inner in value.items():
        inner_key = key if name in ("init_args", "class_path") else f"{key}.{name}".lstrip(".")
        is_class = name == "class_path" and inner.startswith("lit_crdp.")
        yield from _flat(inner.rpartition(".")[2] if is_class else inner, inner_key)
