"""Networks that let a test choose the moment, and the rank, at which something happens."""

import os
import time
from contextlib import suppress
from pathlib import Path

import torch

from lit_crdp.cluster import ranks
from tests.tiny import Perceptron


class Obedient(Perceptron):
    """Follows the files in the folder ORDERS, which the test writes."""

    def forward(self, images):
        if orders := os.environ.get("ORDERS"):
            self.obey(Path(orders))
        return super().forward(images)

    def obey(self, orders):
        with suppress(OSError, ValueError):
            time.sleep(float((orders / "dawdle").read_text()))
        is_learning = self.training and torch.is_grad_enabled()
        if is_learning and ranks.rank == 1 and (orders / "fail").exists():
            raise ArithmeticError("the second rank's own")
        # Only the first rank, so that the others wait for it in a collective, or with their groups done.
        has_saved_work = any(orders.glob("run/metrics.csv" if is_learning else "run/**/groups/0.csv"))
        is_a_trial = is_learning and (orders / "sweep").exists()
        while ranks.is_main and (has_saved_work or is_a_trial) and (orders / "pause").exists():
            (orders / f"paused-{os.environ['SLURMD_NODENAME']}").touch()
            time.sleep(0.05)
