"""How long `evaluate` will take, from the speed of a few passes."""

import logging
import time

import torch

from lit_crdp.attacks.base import DRAWS
from lit_crdp.attacks.suites import ATTACKS, SUITES
from lit_crdp.certification import passes_per_image
from lit_crdp.classifiers import bare
from lit_crdp.cluster import ranks
from lit_crdp.conventions import PASSES_IN_A_GRADIENT
from lit_crdp.execution import FastModel, batch_rows, measuring, seeded
from lit_crdp.experiment.request import Request
from lit_crdp.experiment.run import Run
from lit_crdp.experiment.training import reach_for

log = logging.getLogger(__name__)
_ROWS, _TIMED_SECONDS = 8, 0.2
_SUITE_STEPS = {"standard": 200, "thorough": 700}  # about so many gradients
_PASSES_TO_JUDGE = 1000


def announce_time(run: Run, request: Request, scales: int) -> None:
    plan, split = run.setup.certification, run.setup.data.split("test")
    chosen = split.sample(plan.images)
    images, radii = len(chosen), len(plan.radii or ())
    example = chosen.sample(_ROWS).batch(slice(None))[0].to(run.device)
    model = run.classifier.to(run.device)
    with measuring(model, run.device), seeded(run.device, "estimate"):
        noisy, alone = (_seconds_of_a_pass(one, example) / ranks.size for one in (model, bare(model)))
    passes = passes_per_image(reach_for(run.setup, plan.full).rule, device=run.device.type)
    parts = [f"about {_duration(scales * images * passes.expected * noisy)} to certify {images:,} images"]
    if request.attack in (*SUITES, *ATTACKS):
        on_network, on_vote = _passes_of(request.attack)
        voted = min(images, request.attack_images)
        parts += [
            f"{_duration(radii * images * on_network * alone)} to attack the bare network",
            f"{_duration(scales * radii * voted * on_vote * noisy)} to attack the vote on {voted:,}",
        ]
    log.info(
        "At %s noisy passes a second, expect %s.\nA fragile model takes much less. "
        "--images, --attack_images and --attack none shorten it, and the same command resumes.",
        f"{1 / noisy:,.0f}",
        ", ".join(parts),
    )


def _passes_of(attack: str) -> tuple[int, int]:
    """For an image that withstands the attack: on the bare network, and on the vote."""
    steps = _SUITE_STEPS[attack] if attack in SUITES else getattr(ATTACKS[attack], "steps", 1)
    return PASSES_IN_A_GRADIENT * steps, PASSES_IN_A_GRADIENT * steps * DRAWS + _PASSES_TO_JUDGE


def _seconds_of_a_pass(model: torch.nn.Module, example: torch.Tensor) -> float:
    """In batches that double until one takes long enough to time."""
    fast, rows = FastModel(model, example, gradients=False), len(example)
    most = batch_rows(model, example)
    while True:
        batch, start = example[torch.arange(rows) % len(example)], time.perf_counter()
        fast(batch).sum().item()
        if (seconds := time.perf_counter() - start) > _TIMED_SECONDS or rows >= most:
            return seconds / rows
        rows *= 2


def _duration(seconds: float) -> str:
    unit, size = next(
        one for one in (("days", 86_400), ("h", 3600), ("min", 60), ("s", 0)) if seconds >= 2 * one[1]
    )
    return f"{max(round(seconds / max(size, 1)), 1)} {unit}"
