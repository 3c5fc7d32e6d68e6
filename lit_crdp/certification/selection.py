"""Drawing until the vote is clear, to choose the class that further draws then certify."""

from collections.abc import Callable

import numpy as np

from lit_crdp.certification.radius import own_and_rival
from lit_crdp.certification.settings import Certification
from lit_crdp.voting import Vote

Count = Callable[[np.ndarray, int], np.ndarray]  # (images, draws for each) -> fresh class counts

_FIRST_SELECTION, MOST_DRAWS_FOR_A_VOTE = 12, 768
_DEVIATIONS = 3


def selection_sizes(samples: int) -> list[int]:
    """The totals at which selection may end. Beyond its first draws, it takes no more than `samples`."""
    sizes = [_FIRST_SELECTION]
    while 2 * sizes[-1] <= min(MOST_DRAWS_FOR_A_VOTE, samples):
        sizes.append(2 * sizes[-1])
    return sizes


def selection_counts(count: Count, images: int, settings: Certification) -> np.ndarray:
    """Counts from which to choose each class: doubled until the vote is clear, and never used in a bound."""
    undecided = np.arange(images)
    counts = count(undecided, _FIRST_SELECTION)
    for drawn in selection_sizes(settings.samples)[:-1]:
        seen = counts[undecided]
        undecided = undecided[~is_clear(seen, seen.argmax(1), settings.vote)]
        if len(undecided) == 0:
            break
        counts[undecided] += count(undecided, drawn)
    return counts


def is_clear(counts: np.ndarray, classes: np.ndarray, vote: Vote) -> np.ndarray:
    """Whether each of `classes` wins or loses the vote by more than chance explains."""
    own, rival, drawn = own_and_rival(counts, classes)
    apart = np.abs(own - rival) >= _DEVIATIONS * np.sqrt(own + rival)
    if (alpha := vote.threshold) is None:
        return apart
    tested = counts[:, vote.positive_class] if vote.is_binary else own
    on_one_side = np.abs(tested - alpha * drawn) >= _DEVIATIONS * np.sqrt(drawn * alpha * (1 - alpha))
    return on_one_side if vote.is_binary else on_one_side & apart
