"""The Monte Carlo loop of a certification, run as fast as the device allows."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor, nn

from lit_crdp.certification.settings import Certification
from lit_crdp.classifiers import Classifier
from lit_crdp.classifiers.counting import MonteCarlo
from lit_crdp.execution import FastModel
from lit_crdp.execution.batches import rows_for
from lit_crdp.execution.survey import Survey
from lit_crdp.voting import as_logits

Prepared = tuple[Tensor, ...]
_BATCHES_THAT_REPAY_COMPILING = 2000


class _Draw(nn.Module):
    """The part of a classifier that is repeated for every draw."""

    def __init__(self, classifier: Classifier, soft: bool) -> None:
        super().__init__()
        self.classifier, self.soft = classifier, soft

    def forward(self, *prepared: Tensor) -> Tensor:
        outputs = self.classifier.draw(*prepared)
        # Before reduced precision is widened, after which probabilities no longer add up to one.
        return as_logits(outputs) if self.soft else outputs


class Sampler:
    """Draws from a classifier in evaluation mode, without gradients. `passes` is about how many."""

    def __init__(
        self, classifier: Classifier, example: Tensor, settings: Certification, passes: float
    ) -> None:
        prepared, draw = classifier.prepare(example), _Draw(classifier, settings.scores == "soft")
        survey = Survey(classifier.draw, *(part[:1] for part in prepared))
        self.classes, self.natural_batch = survey.outputs.shape[1], rows_for(survey, prepared[0])
        weights = sum(weight.numel() for weight in classifier.parameters())
        fast = FastModel(draw, *prepared, precision=settings.precision, gradients=False)
        rows = settings.batch_size or rows_for(survey, prepared[0], weights, fast.precision)
        self.precision, self._loop = fast.precision, MonteCarlo(fast, settings.vote, rows)
        if example.is_cuda and passes >= _BATCHES_THAT_REPAY_COMPILING * rows:
            first = torch.zeros(rows, dtype=torch.long, device=example.device)
            with suppress(torch.OutOfMemoryError):  # counting will find a batch that fits
                fast.compile_for(*(part[first] for part in prepared))

    def count(
        self,
        prepared: Prepared,
        images: np.ndarray,
        draws: int,
        progress: Callable[[float], None] = lambda images: None,
    ) -> np.ndarray:
        """Class counts of `draws` fresh draws for each of `images`, which are rows of `prepared`."""
        chosen = [part[torch.as_tensor(images, device=part.device)] for part in prepared]
        return self._loop.count(chosen, draws, lambda rows, _: progress(len(rows) / draws)).cpu().numpy()
