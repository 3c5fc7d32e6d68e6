"""Load the large libraries quickly, in a process of our own."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Keep what is imported away from the garbage collector, which spends 3 s on torch and Lightning."""
    known, enabled = len(sys.modules), gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        # A caller that had loaded them has made objects of its own since, which must stay collectable.
        if len(sys.modules) > 2 * known:
            gc.freeze()
        if enabled:
            gc.enable()
