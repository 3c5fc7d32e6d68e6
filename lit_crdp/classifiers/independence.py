"""Counts are binomial only if no row of a batch depends on another, or shares a random draw with it.

A network's code can hide anything, so both are tested by running it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from lit_crdp.classifiers.base import check_finite
from lit_crdp.classifiers.probes import checked_logits
from lit_crdp.errors import NotCertifiable
from lit_crdp.execution import FastModel, fixed_randomness, random_state, seeded
from lit_crdp.threat import Box
from lit_crdp.voting import as_logits

Network = Callable[[Tensor], Tensor]
_LARGE_INPUT = 2**14  # values, above which the tests take fewer rows and calls
_ROUNDING, _ROUNDING_IN_OTHER_SHAPES = 1e-3, 5e-2  # of the gaps between logits
_CLEAR_SHIFT = 8  # standard errors
_MOST_VARIANCE_RATIO = 4  # between calls, against what independent rows explain
_DEPENDS = (
    "The network's answer for one image depends on the rest of its batch, as it does under batch "
    "norm without running statistics."
)
_SHARES = (
    "The network draws random numbers that a whole batch shares, so its counts are not independent. "
    "Draw them for each image."
)
_ASSUMED = ContextVar("independence_assumed", default=False)


@contextmanager
def independence_assumed() -> Iterator[None]:
    """Skip the tests, which take dozens of passes. Only for work from which no certificate comes."""
    token = _ASSUMED.set(True)
    try:
        yield
    finally:
        _ASSUMED.reset(token)


def probe_rows(inputs: Tensor) -> Tensor:
    """As many rows as the tests take, spread over `inputs`, which are repeated if they are few."""
    rows = 5 if inputs[0].numel() > _LARGE_INPUT else 17
    return inputs[torch.linspace(0, len(inputs) - 1, rows).round().long()]


def check_independent_rows(network: Network, noisy: Tensor, box: Box) -> None:
    """`noisy` are `probe_rows` as the network meets them. It never meets a value outside `box`."""
    if _ASSUMED.get():
        return
    large = noisy[0].numel() > _LARGE_INPUT
    with _fixed_draws(noisy.device):
        untouched = random_state(noisy.device)
        if large and noisy.is_cpu and isinstance(network, nn.Module):
            # Frozen layers take half the time. The network's own code still runs, and at full precision.
            network = FastModel(network, noisy, precision="float32", gradients=False)
    probe = _Probe(network, calls=48 if large else 128)
    first, again = probe.repeatable(noisy), probe.repeatable(noisy)
    check_finite(first.logits.isfinite().all())
    repeats = not _differs(first.logits, again.logits, _ROUNDING).any()
    faint, reach, places = noisy / 16, noisy.abs().max(), torch.arange(len(noisy), device=noisy.device)
    extremes = [
        extreme if box is None else extreme.clamp(*box)
        for extreme in (4 * (noisy + reach), 4 * (noisy - reach), faint)
    ]
    probe.check_neighbours(noisy, first, places % 2 == 1, extremes, repeats)
    # A faint image leaves every statistic of its batch to its neighbours.
    probe.check_neighbours(faint, probe.repeatable(faint), places < len(noisy) // 2, [noisy], repeats)
    if repeats and first.random_state == untouched:
        probe.check_alone(noisy, first.logits)
    else:
        probe.check_keeps_the_stream(noisy, first)
        probe.check_own_draws(noisy[[0] * (len(noisy) - 1)])


@dataclass(frozen=True)
class _Call:
    logits: Tensor
    random_state: bytes  # afterwards


@dataclass(frozen=True)
class _Probe:
    network: Network
    calls: int  # of a statistical test

    def logits(self, batch: Tensor) -> Tensor:
        outputs = checked_logits(self.network, batch)
        return as_logits(outputs if outputs.is_floating_point() else outputs.float()).double()

    def repeatable(self, batch: Tensor) -> _Call:
        with _fixed_draws(batch.device):
            return _Call(self.logits(batch), random_state(batch.device))

    def sampled(self, batch: Tensor) -> Tensor:
        return torch.stack([self.logits(batch) for _ in range(self.calls)])

    def check_neighbours(
        self, batch: Tensor, before: _Call, kept: Tensor, neighbours: list[Tensor], repeats: bool
    ) -> None:
        """The kept rows must answer alike beside any neighbours: draw for draw, or else on average."""
        kept = kept & before.logits.isfinite().all(1)  # a blank image may have no answer
        for others in neighbours if kept.any() else ():
            mixed = others.clone()
            mixed[kept] = batch[kept]
            after = self.repeatable(mixed)
            if repeats and after.random_state == before.random_state:
                moved = _differs(before.logits[kept], after.logits[kept], _ROUNDING)
            else:
                moved = _shifted(self.sampled(batch)[:, kept], self.sampled(mixed)[:, kept])
            if moved.any():
                raise NotCertifiable(_DEPENDS)

    def check_alone(self, batch: Tensor, logits: Tensor) -> None:
        """Nor may a row's place or the batch's size count. Rounding may still tip a few rows over a step."""
        rows = slice(1, None, max(len(batch) // 4, 1))
        alone = torch.cat([self.logits(row) for row in batch[rows].split(1)])
        if _differs(logits[rows], alone, _ROUNDING_IN_OTHER_SHAPES).any(1).double().mean() > 0.5:
            raise NotCertifiable(_DEPENDS)

    def check_keeps_the_stream(self, batch: Tensor, first: _Call) -> None:
        """A network that seeds torch would give every later batch the same noise."""
        with _fixed_draws(batch.device), seeded(batch.device, "another stream"):
            self.logits(batch)
            if random_state(batch.device) == first.random_state:
                raise NotCertifiable(
                    "The network seeds torch's global generator, so the noise would repeat in each batch. "
                    "Give it a torch.Generator of its own."
                )

    def check_own_draws(self, identical: Tensor) -> None:
        """A one-way analysis of variance over calls, of the logits and of their spread. Then a row alone."""
        logits = self.sampled(identical)
        typical = logits.flatten(0, 1).median(0).values[None]
        gaps = _gaps(logits, typical)
        for values in (gaps, (gaps - gaps.mean((0, 1))).abs()):
            between, within = values.mean(1).var(0), values.var(1).mean(0) / len(identical)
            if (between > _MOST_VARIANCE_RATIO * within + _tolerance(typical, _ROUNDING) ** 2).any():
                raise NotCertifiable(_SHARES)
        alone = self.sampled(identical[:1]).expand_as(logits)
        if _shifted(logits, alone, _ROUNDING_IN_OTHER_SHAPES).any():
            raise NotCertifiable(_DEPENDS)


def _gaps(logits: Tensor, reference: Tensor) -> Tensor:
    """How far each logit is behind that of the reference's answer. Nothing else decides an answer."""
    answers = reference.argmax(-1, keepdim=True).expand(*logits.shape[:-1], 1)
    return logits.gather(-1, answers) - logits


def _tolerance(reference: Tensor, share: float) -> Tensor:
    """A share of each logit's own gap and of the usual lead, so that a masked class widens no other's."""
    gaps = _gaps(reference, reference)
    usual_lead = gaps.kthvalue(2, -1).values.median()
    last_digits = 16 * torch.finfo(torch.float32).eps * (reference.abs() + gaps)
    return share * (gaps + usual_lead) + last_digits


def _differs(reference: Tensor, logits: Tensor, share: float) -> Tensor:
    """NaN differs too."""
    return ~((_gaps(logits, reference) - _gaps(reference, reference)).abs() <= _tolerance(reference, share))


def _shifted(before: Tensor, after: Tensor, rounding: float = _ROUNDING) -> Tensor:
    """Welch's test on two stacks of calls."""
    reference = before.mean(0)
    before, after = map(partial(_gaps, reference=reference), (before, after))
    error = ((before.var(0) + after.var(0)) / len(before)).sqrt()
    return ~((before.mean(0) - after.mean(0)).abs() <= _CLEAR_SHIFT * error + _tolerance(reference, rounding))


@contextmanager
def _fixed_draws(device: torch.device) -> Iterator[None]:
    """The global generators of Python, NumPy and torch give the same numbers each time, and are put back."""
    with fixed_randomness("fixed draws"), seeded(device, "fixed draws"):
        yield
