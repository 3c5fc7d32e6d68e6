"""Terms that training may add to the cross-entropy. Logits have shape (draws, images, classes)."""

import math

from torch import Tensor


def log_mean_softmax(logits: Tensor) -> Tensor:
    return logits.log_softmax(-1).logsumexp(0) - math.log(len(logits))


def divergence(reference: Tensor, logits: Tensor) -> Tensor:
    """For each image, the mean over draws of KL(mean softmax of `reference`, softmax of the draw).

    Against the draws themselves it is the consistency loss (Jeong and Shin 2020). From clean images to their
    adversarial examples it is the robust term of TRADES (Zhang et al. 2019).
    """
    target = log_mean_softmax(reference)
    return (target.exp() * (target - logits.log_softmax(-1))).sum(-1).mean(0)
