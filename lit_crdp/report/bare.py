"""What `evaluate` adds to a run's report: the network without noise, and the vote at each noise scale."""

from collections.abc import Iterator

from lit_crdp.report.content import Block, Highlight, Percent, Section, Table, Text
from lit_crdp.report.curves import Entry, radius_plots
from lit_crdp.report.measures import Attacked
from lit_crdp.report.results import Results

BARE = "Network without noise"


def noise_free_accuracy(run: Results) -> Percent | None:
    """None for a network that was trained under noise, and so is not meant to be used without it."""
    if "noise_free_accuracy" not in run.summary or not _starts_from_a_plain_network(run):
        return None
    return Percent.of(run.summary["noise_free_accuracy"], run.summary["images"])


def bare_verdict(run: Results) -> Iterator[Text]:
    if (clean := noise_free_accuracy(run)) is None:
        return
    text = f"Without noise, the network is right on {clean.figure} of {run.summary['images']:,} test images"
    if attack := _beside_the_main_radius(run):
        text += f", and on {attack.measure.share.figure} under attack at {attack.threat}"
    yield Text(f"{text}. Certificates are about its vote under noise, and not about the network alone.")
    doubts = (doubt for attack in run.bare_attacks for doubt in attack.summary["doubts"])
    yield from (
        Text(f"Attack on the network without noise: {doubt}", warning=True) for doubt in dict.fromkeys(doubts)
    )


def bare_highlights(run: Results) -> Iterator[Highlight]:
    if (clean := noise_free_accuracy(run)) is None:
        return
    shares = {"Clean accuracy": clean}
    if attack := _beside_the_main_radius(run):
        shares[attack.measure.short_name] = attack.measure.share
    heading = f"On {run.summary['images']:,} test images, by the network without noise"
    for name, share in shares.items():
        yield Highlight(name, share.figure, f"95% interval: {share.interval}", heading)


def bare_sections(run: Results) -> Iterator[Section]:
    scales = sorted([run, *map(Results, run.folder.other_scales)], key=_scale)
    if noise_free_accuracy(run) is not None and (scales[1:] or run.bare_attacks):
        yield Section("With and without noise", list(_comparison(run, scales)))


def _comparison(run: Results, scales: list[Results]) -> Iterator[Block]:
    def row(classifier: str, measure: str, share: Percent | None, images: int) -> dict[str, object]:
        return {"Classifier": classifier, "Measure": measure, "Share": share, "Images": images}

    votes = {f"Vote under noise {_scale(one):.4g}": one for one in scales}
    curves = [
        Entry(f"{name}: certified", one.certified[0], colour)
        for colour, (name, one) in enumerate(votes.items())
        if one.certified
    ]
    attacks = [Entry(f"{BARE}: attacked", attack, len(votes)) for attack in run.bare_attacks]
    yield from radius_plots(curves, attacks)
    rows = [row(BARE, "Clean accuracy", noise_free_accuracy(run), run.summary["images"])]
    measures = [(BARE, attack.measure) for attack in run.bare_attacks]
    for name, one in votes.items():
        own = [one.answers.accuracy] if one.answers else []
        own += [main.at(radius) for main in one.certified[:1] for radius in main.radii]
        own += [attack.measure for attack in one.own_attacks]
        measures += [(name + " (collapsed)" * one.collapsed, measure) for measure in own]
    rows += [row(name, one.short_name, one.share, len(one.outcomes)) for name, one in measures]
    note = "A scale that is chosen for its figures here looks a little better than it will on new images."
    yield Table("Each classifier's figures", rows, note * bool(scales[1:]))


def _starts_from_a_plain_network(run: Results) -> bool:
    return run.training["epochs"] == 0 or run.class_of("model") == "Denoised"


def _scale(run: Results) -> float:
    return run.summary["noise"]["scale"] if run.summary.get("noise") else 0.0


def _beside_the_main_radius(run: Results) -> Attacked | None:
    radius = run.certified[0].main_radius if run.certified else 0
    return min(run.bare_attacks, key=lambda attack: abs(attack.summary["radius"] - radius), default=None)
