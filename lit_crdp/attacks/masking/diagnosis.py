"""Try remedies on each network of a model, and keep those that its own outputs confirm."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch
from torch import Tensor, nn

from lit_crdp.attacks.masking.codec import Codec
from lit_crdp.attacks.masking.gradient_check import agreement, lead_and_gradient
from lit_crdp.attacks.masking.saturation import find_logits
from lit_crdp.attacks.masking.staircase import Staircase
from lit_crdp.attacks.masking.torchscript import has_script, interpreted
from lit_crdp.attacks.masking.unmasked import Remedy, Unmasked, networks_in, with_networks
from lit_crdp.classifiers import Committee
from lit_crdp.execution import seeded
from lit_crdp.threat import Ball
from lit_crdp.voting import as_logits

_PROBES, _INTERVALS = 13, 4
_USUAL_LEAD, _SATURATING_LEAD = 8, 50  # of the top logit over the next
_BYPASS_HANDICAP = 0.1  # it discards true gradients too, so it must agree clearly better
_LINES = (0.03, 0.3, 1.0)  # the most that each value moves, as a share of the range
_EXACT, _CLOSE = 0.97, 0.8  # the agreement that confirms true gradients, and approximate ones


@dataclass(frozen=True)
class Finding:
    """About one network."""

    remedy: Remedy
    runs: bool  # whether its own gradient can be asked for
    has_gradient: bool  # whether its own gradient is anything but zero
    confirmed: bool  # whether the remedy's gradient agrees with the outputs
    smooth: bool = False  # whether its own gradient does, on short lines too, where steps would show

    @property
    def has_twin(self) -> bool:
        return self.remedy.straight_through or bool(self.remedy.logits_at) or self.remedy.temperature != 1


@dataclass(frozen=True)
class Masking:
    """What a model's gradients are worth."""

    model: nn.Module
    findings: list[Finding]  # in the order in which `with_networks` meets the networks
    staircase: Staircase | None
    codec: Codec | None

    @property
    def has_twin(self) -> bool:
        return any(finding.has_twin for finding in self.findings)

    @property
    def saturates(self) -> bool:
        return any(finding.remedy.logits_at for finding in self.findings)

    @property
    def has_gradients(self) -> bool:
        """Whether gradient attacks on the model itself can work."""
        return all(one.runs for one in self.findings) and any(one.has_gradient for one in self.findings)

    @property
    def twin_has_gradients(self) -> bool:
        usable = [one.remedy.straight_through or one.has_gradient or one.confirmed for one in self.findings]
        return any(usable) and all(one.remedy.straight_through or one.runs for one in self.findings)

    @property
    def confirmed(self) -> bool:
        return all(finding.confirmed for finding in self.findings)

    def twin(self, peaked: bool) -> nn.Module:
        findings = iter(self.findings)

        def unmasked(network: nn.Module) -> nn.Module:
            finding = next(findings)
            return Unmasked(network, finding.remedy._replace(peaked=peaked)) if finding.has_twin else network

        return with_networks(self.model, unmasked)

    @property
    def doubts(self) -> list[str]:
        fault = "masks its gradients" if self.has_gradients else "gives no gradient"
        if not self.confirmed:
            return [
                f"The network {fault}, and no substitute agrees well with its outputs. The gradient-free "
                "attacks that were added are weaker, so the figure may be too high."
            ]
        if any(finding.remedy.straight_through for finding in self.findings):
            return [
                f"The network {fault}, so the attacks followed approximate gradients (BPDA). "
                "An attack written for this network may find more."
            ]
        return []


def diagnose(model: nn.Module, ball: Ball, soft_scores: bool = False) -> Masking:
    """From a few inputs at the ball's centre. Call it under `measuring`."""
    example, findings = ball.centre, []
    low, high = ball.box or (
        example.min().item() - ball.largest_radius,
        example.max().item() + ball.largest_radius,
    )
    probes = example[torch.arange(_PROBES, device=example.device) % len(example)]
    # Where softmaxes are averaged, a temperature would change the answers.
    votes = [module.vote for module in model.modules() if isinstance(module, Committee)]
    staircase, codec = None, None
    may_temper = not soft_scores and not any("soft" in vote for vote in votes)
    with seeded(example.device, "masking"):
        for network in networks_in(model):
            findings.append(finding := _examine(network, probes, low, high, may_temper))
            if staircase is None and not finding.smooth:
                staircase = Staircase.find(_repeatable(Unmasked(network, finding.remedy)), probes, low, high)
            if codec is None and finding.remedy.straight_through:
                codec = Codec.find(Unmasked(network, finding.remedy).network, probes, staircase)
    return Masking(model, findings, staircase, codec)


def _repeatable(
    network: nn.Module, read: Callable[[Tensor], Tensor] = as_logits
) -> Callable[[Tensor], Tensor]:
    """With common random numbers, so that two calls differ only through their inputs."""

    def call(points: Tensor) -> Tensor:
        with seeded(points.device, "common draws"):
            return read(network(points.clone()))

    return call


def _examine(network: nn.Module, probes: Tensor, low: float, high: float, may_temper: bool) -> Finding:
    outputs = _repeatable(network)(probes)
    classes = outputs.shape[1]
    plain = Remedy(classes, interpret=has_script(network) and _can_interpret(network, probes, outputs))
    raw = _repeatable(Unmasked(network, plain), read=lambda outputs: outputs)
    plain = plain._replace(logits_at=find_logits(raw, probes, classes))
    logits = _repeatable(Unmasked(network, plain))(probes) if plain.logits_at else outputs
    top, pairs = logits.topk(2)
    if may_temper and (lead := -top.diff().median().item()) > _SATURATING_LEAD:
        plain = plain._replace(temperature=lead / _USUAL_LEAD)
    directions = (high - low) * torch.empty_like(probes).uniform_(0.5, 1) * torch.randn_like(probes).sign()

    @cache
    def gradient(remedy: Remedy) -> Tensor | None:
        estimate = lead_and_gradient(_repeatable(Unmasked(network, remedy)), probes, pairs)
        return estimate and estimate.gradient.nan_to_num()

    def agrees(remedy: Remedy, length: float, intervals: int = _INTERVALS) -> float:
        ends = (probes + length * directions).clamp(low, high)
        return agreement(_repeatable(Unmasked(network, remedy)), probes, ends, pairs, intervals)

    own = gradient(Remedy(classes))
    found = partial(Finding, runs=own is not None, has_gradient=own is not None and bool(own.any()))
    straight, bypass = (plain._replace(straight_through=True, bypass=skips) for skips in (False, True))
    remedies = [straight] if _differs(gradient(straight), gradient(plain)) else []
    # A second look, with a finer integral, spares ordinary networks whose gradients change quickly.
    if not remedies and any(agrees(plain, _LINES[0], fine * _INTERVALS) >= _EXACT for fine in (1, 8)):
        return found(plain, confirmed=True, smooth=True)
    if _differs(gradient(bypass), gradient(straight)):
        remedies.append(bypass)
    # Coarse steps show their slope only on long lines.
    scores = {remedy: max(agrees(remedy, length) for length in _LINES) for remedy in remedies or [plain]}
    best = max(scores, key=lambda remedy: scores[remedy] - _BYPASS_HANDICAP * remedy.bypass)
    return found(best, confirmed=scores[best] >= (_CLOSE if remedies else _EXACT))


def _can_interpret(network: nn.Module, probes: Tensor, outputs: Tensor) -> bool:
    try:
        return torch.allclose(_repeatable(interpreted(network))(probes), outputs, rtol=1e-3, atol=1e-3)
    except Exception:  # a construct that the interpreter lacks; finite differences take over
        return False


def _differs(gradient: Tensor | None, other: Tensor | None) -> bool:
    """Whether `gradient` offers anything that `other` does not."""
    if gradient is None or not gradient.any():
        return False
    return other is None or bool((gradient - other).norm() > 0.01 * other.norm())
