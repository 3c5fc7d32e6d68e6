"""The exact failure probability of early stopping, by dynamic programming over counts."""

import numpy as np
import pytest
from scipy.special import logsumexp, ndtr, ndtri
from scipy.stats import binom, multinomial

from lit_crdp import Noise
from lit_crdp.certification import Certification, passes_per_image
from lit_crdp.certification.anytime import ConfidenceSequence
from lit_crdp.certification.cost import simulated
from lit_crdp.certification.radius import RadiusRule
from lit_crdp.certification.sequential import EarlyStopping, Pace
from lit_crdp.intervals import lower_bound
from lit_crdp.noise import Guarantee

PACE = Pace(growth=0.05, fewest_passes=1)  # whatever the number of images


def looks(cap):
    drawn = 0
    while drawn < cap:
        yield (drawn := PACE.next_look(drawn, cap, images=1))


def rule_of(samples, failure_probability=0.001, **settings):
    certification = Certification(samples, failure_probability, **settings)
    return RadiusRule(Guarantee.on_input(Noise(scale=1.0)), certification, dimension=1)


def chance_of_ever(fails, p, sizes):
    """That `fails(hits, drawn)` holds at some look. No stopping rule can fail more often."""
    alive, fewest, drawn = np.ones(1), 0, 0
    for size in sizes:
        alive = np.convolve(alive, binom.pmf(np.arange(size - drawn + 1), size - drawn, p))
        alive[fails(fewest + np.arange(len(alive)), size)] = 0
        first, last = np.flatnonzero(alive > 1e-18)[[0, -1]]  # what is cut off counts as a failure
        alive, fewest, drawn = alive[first : last + 1], fewest + first, size
    return 1 - alive.sum()


def chance_of_too_high_a_bound(cap, level, p, sizes):
    sequence = ConfidenceSequence(cap, level)
    return chance_of_ever(lambda hits, drawn: sequence.lower(hits, drawn) > p, p, sizes)


@pytest.mark.parametrize("level", [0.001, 0.05])
@pytest.mark.parametrize("cap", [1, 7, 60, 500])
def test_no_bound_fails_more_often_than_stated_though_every_draw_is_looked_at(cap, level):
    # The chance jumps at each value that a bound can take, and is largest just below it.
    sequence = ConfidenceSequence(cap, level)
    misses = np.unique(np.geomspace(1, cap, 8).astype(int)) - 1
    jumps = [*sequence.lower(cap - misses, cap), *sequence.lower(np.array([cap - 1]), max(cap - 1, 1))]
    chances = [chance_of_too_high_a_bound(cap, level, p * (1 - 1e-9), range(1, cap + 1)) for p in jumps if p]
    assert 0.99 * level < max(chances) <= level


@pytest.mark.parametrize("cap", [10_000, 100_000])
def test_nor_with_a_large_cap(cap):
    for p in [0.1, 0.5, ndtr(1), ndtr(3), 0.0004 ** (1 / cap)]:
        assert 0.0002 < chance_of_too_high_a_bound(cap, 0.001, p, looks(cap)) <= 0.001


def test_the_computation_catches_a_full_level_at_every_look():
    sizes = [*(int(np.ceil(32 * 1.5**step)) for step in range(15)), 10_000]
    chance = chance_of_ever(lambda hits, drawn: lower_bound(hits, drawn, 0.05) > ndtr(1), ndtr(1), sizes)
    assert chance == pytest.approx(0.263, abs=0.001)


def test_newtons_method_stays_just_below_the_root():
    sequence, drawn = ConfidenceSequence(100_000, 0.001), 3000
    hits, (factors, weights) = np.arange(30, drawn + 1, 10), sequence._alternatives

    def log_mixture(p):
        alternative = p[:, None] / (p[:, None] + factors * (1 - p[:, None]))
        ratios = binom.logpmf(hits[:, None], drawn, alternative) - binom.logpmf(hits, drawn, p)[:, None]
        return logsumexp(ratios, b=weights, axis=1) + np.log(0.00092)

    excess = log_mixture(sequence.lower(hits, drawn))
    assert weights.sum() == pytest.approx(1) and -1e-8 < excess.min() <= excess.max() < 0.01


def exact_outcome(rule, probabilities, radius):
    """The chance that the rule, with its giving up, certifies class 0 beyond `radius`; and its passes."""
    stopping, classes = EarlyStopping(rule, PACE, settles_vote=True), len(probabilities)
    # A state is the counts, and the best bounds so far.
    counts, bounds, mass = np.zeros((1, classes), int), np.zeros((1, stopping._sides)), np.ones(1)
    chance = passes = drawn = 0
    for size in looks(rule.settings.samples):
        steps = np.indices([size - drawn + 1] * classes).reshape(classes, -1).T
        steps = steps[steps.sum(1) == size - drawn]
        passes += mass.sum() * (size - drawn)
        mass = np.outer(mass, multinomial.pmf(steps, size - drawn, probabilities)).ravel()
        counts, bounds = (counts[:, None] + steps).reshape(-1, classes), bounds.repeat(len(steps), 0)
        counted, drawn = np.zeros(len(mass), int), size
        bounds, going_on = stopping._look(counts, counted, bounds, drawn)
        beyond = rule.from_bounds(bounds[:, 0], 1 - bounds[:, -1], counted) > radius
        chance += mass[beyond].sum()
        kept = going_on & ~beyond
        states, places = np.unique(np.hstack([counts, bounds])[kept], axis=0, return_inverse=True)
        counts, bounds = states[:, :classes].astype(int), states[:, classes:]
        mass = np.bincount(places.ravel(), mass[kept])
    return chance, passes


@pytest.mark.parametrize("radii", [[0.5], [0.25, 0.5, 0.75, 1.0]])
@pytest.mark.parametrize("true_radius", [0.2499, 0.4999, 0.6, 0.9999])
def test_one_radius_and_several_share_one_failure_probability(radii, true_radius):
    p = ndtr(true_radius)
    chance, _ = exact_outcome(rule_of(200, 0.05, radii=radii, bound="one_class"), [p, 1 - p], true_radius)
    assert chance <= 0.05
    assert chance > 0.001 or true_radius > max(radii)


@pytest.mark.parametrize("probabilities", [[0.8, 0.2], [0.6, 0.2, 0.2], [0.7, 0.25, 0.05]])
def test_the_two_class_bound(probabilities):
    true_radius = (ndtri(probabilities[0]) - ndtri(probabilities[1])) / 2
    rule = rule_of(24, 0.3, radii=[true_radius / 2, true_radius])
    assert 0 < exact_outcome(rule, probabilities, true_radius)[0] <= 0.3


def test_the_sampling_loop_does_what_was_computed():
    rule, probabilities = rule_of(200, 0.05, radii=[0.5], bound="one_class"), [0.78, 0.22]
    chance, passes = exact_outcome(rule, probabilities, 0.5)
    count = simulated(np.tile(probabilities, (20_000, 1)))
    stopped = EarlyStopping(rule, PACE, settles_vote=True).run(count, np.zeros(20_000, int))
    assert (ndtri(stopped.lower) > 0.5).mean() == pytest.approx(chance, abs=0.01)
    assert stopped.counts.sum(1).mean() == pytest.approx(passes, rel=0.05)


def test_the_passes_are_known_beforehand():
    fixed, early = passes_per_image(rule_of(500)), passes_per_image(rule_of(500, radii=[0.5]))
    assert (fixed.most, early.most) == (1 + 384 + 500, 1 + 500)
    assert 20 < early.expected < passes_per_image(rule_of(500, radii=[0.5]), labelled=False).expected < 500
    assert 513 < fixed.expected < 700


def test_a_close_vote_is_settled_as_firmly_as_at_a_fixed_n():
    count = simulated(np.tile([0.6, 0.4], (1000, 1)))
    stopping = EarlyStopping(rule_of(10_000, radii=[1.0]), PACE, settles_vote=True)
    assert (stopping.run(count, np.zeros(1000, dtype=int)).counts.argmax(1) == 0).mean() > 0.995
