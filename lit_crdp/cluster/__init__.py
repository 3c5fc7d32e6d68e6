"""A command as one of several processes: who starts them, how they keep in step, and how they end together.

Nothing here loads torch before it must, so that ranks meet at once and even a failed import ends them all.
"""

from lit_crdp.cluster.group import ranks
from lit_crdp.cluster.stopping import Ending
from lit_crdp.cluster.supervision import supervise

__all__ = ["Ending", "ranks", "supervise"]
