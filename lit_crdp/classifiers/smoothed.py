"""The deterministic classifier that a randomized one votes for."""

import torch
from torch import Tensor, nn

from lit_crdp.classifiers.base import Classifier, abstains, answers, is_randomized, shares_draws
from lit_crdp.classifiers.ensembles import Committee, is_finite_mixture
from lit_crdp.errors import NotCertifiable, UserError, check_count
from lit_crdp.execution import seeded
from lit_crdp.noise import Guarantee
from lit_crdp.voting import check_threshold, decide_weighted, logits_of_answer, one_hot, soft_vote

SAMPLES = 1000
_GRADIENT_DRAWS = 16
_DRAWS_AT_ONCE = 250


class Smoothed(Classifier):
    """The vote of `samples` draws of a randomized classifier. Every input meets the same draws.

    The top logit is the vote's answer. Gradients are those of the mean softmax of a few draws.

    Args:
        vote_threshold: Answer the top class only if its share exceeds this. Unset, the plurality vote.
        positive_class: Makes the threshold the binary rule, which never abstains.
        seed: Names the draws, which also depend on the kind of device.
    """

    fixes_draws = True

    def __init__(
        self,
        model: nn.Module,
        vote_threshold: float | None = None,
        positive_class: int | None = None,
        samples: int = SAMPLES,
        seed: int = 0,
    ) -> None:
        super().__init__()
        if not is_randomized(model):
            raise UserError(f"{type(model).__name__} is not randomized, so there is nothing to vote on.")
        check_threshold("vote_threshold", vote_threshold, positive_class)
        check_count("samples", samples)
        self.model, self.samples, self.seed = model, samples, seed
        self.vote_threshold, self.positive_class = vote_threshold, positive_class
        self.abstains = abstains(model) or (vote_threshold is not None and positive_class is None)

    def draw(self, *prepared: Tensor) -> Tensor:
        (inputs,) = prepared
        shares = self.shares(inputs)
        logits = torch.cat([self._logits(rows, _GRADIENT_DRAWS, 0) for rows in self._groups(inputs)], dim=1)
        equal = logits.new_full((_GRADIENT_DRAWS,), 1 / _GRADIENT_DRAWS)
        scores = soft_vote(logits[..., : shares.shape[-1]], equal)
        answer = decide_weighted(shares, self.vote_threshold, self.positive_class)
        return logits_of_answer(answer, scores, self.abstains)

    @torch.no_grad()
    def shares(self, inputs: Tensor) -> Tensor:
        """The share of the draws that answer each class, for each input."""
        return torch.cat([self._counts(rows) for rows in self._groups(inputs)]).double() / self.samples

    def guarantee(self, example: Tensor) -> Guarantee:
        raise NotCertifiable(
            "Fixed draws give no certificate. Certify the randomized classifier with this vote_threshold."
        )

    def _groups(self, inputs: Tensor) -> tuple[Tensor, ...]:
        """Rows that can pass together, such that no row's draws depend on its place in the batch."""
        return (inputs,) if shares_draws(self.model) else inputs.split(1)

    def _counts(self, rows: Tensor) -> Tensor:
        counts = torch.zeros((), dtype=torch.long, device=rows.device)
        for done in range(0, self.samples, _DRAWS_AT_ONCE):
            logits = self._logits(rows, min(_DRAWS_AT_ONCE, self.samples - done), done)
            classes = logits.shape[-1] - abstains(self.model)
            counts = counts + one_hot(answers(self.model, logits), classes).sum(0)
        return counts

    def _logits(self, rows: Tensor, draws: int, first_draw: int) -> Tensor:
        """Shape (draws, rows, classes)."""
        with seeded(rows.device, "smoothed", self.seed, first_draw):
            if shares_draws(self.model):
                return torch.stack([self.model(rows.clone()) for _ in range(draws)])
            return self.model(rows.repeat_interleave(draws, dim=0)).unsqueeze(1)


def derandomize(
    model: nn.Module,
    vote_threshold: float,
    positive_class: int | None = None,
    samples: int = SAMPLES,
    seed: int = 0,
) -> Committee | Smoothed:
    """The alpha-threshold classifier of Gnecco-Heredia et al. (2023), section 4.

    For a mixture of deterministic members it is a weighted ensemble, and needs neither `samples` nor `seed`.
    """
    if is_finite_mixture(model):
        return Committee(list(model.members), model.weights, "threshold", vote_threshold, positive_class)
    return Smoothed(model, vote_threshold, positive_class, samples, seed)
