"""Networks: modules from pixels in [0, 1] to logits."""

from lit_crdp.networks.coherent import CoherentCNN
from lit_crdp.networks.preprocessing import Normalize, Resize

__all__ = ["CoherentCNN", "Normalize", "Resize"]
