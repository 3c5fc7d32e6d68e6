"""Terms that training may add to the cross-entropy. Logits have shape (draws, images, classes)."""

from torch import Tensor

from lit_crdp.attacks.losses import pooled


def divergence(reference: Tensor, logits: Tensor) -> Tensor:
    """For each image, the mean over draws of KL(mean softmax of `reference`, softmax of the draw).

    Against the draws themselves it is the consistency loss (Jeong and Shin 2020). From clean images to their
    adversarial examples it is the robust term of TRADES (Zhang et al. 2019).
    """
    target = pooled(reference)
    return (target.exp() * (target - logits.log_softmax(-1))).sum(-1).mean(0)


def entropy_of(logits: Tensor) -> Tensor:
    """For each image, the entropy of the mean softmax. It keeps the consistency loss from flattening it."""
    scores = pooled(logits)
    return -(scores.exp() * scores).sum(-1)
