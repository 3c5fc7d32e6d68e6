"""Attacks, which bound robust accuracy from above."""

from lit_crdp.attacks.pgd import PGD

__all__ = ["PGD"]
