"""Training on all ranks: where Lightning finds them, and their process group."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from lightning import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import distributed

from lit_crdp.cluster import ranks
from lit_crdp.cluster.gpus import are_slices
from lit_crdp.cluster.lines import open_port

LONGEST_WAIT = timedelta(days=7)  # a rank that fails ends the others by itself, so none need time out


class RanksAsNodes(LightningEnvironment):
    """To Lightning each rank is a node of one device, which suits any layout and any binding of GPUs.

    Left to look for a cluster itself, Lightning would take a sweep's worker for a rank of the job around it.
    """

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def node_rank(self) -> int:
        return ranks.rank

    def local_rank(self) -> int:
        return 0

    def teardown(self) -> None:
        """The launcher's variables stay."""


@contextmanager
def process_group(trainer: Trainer) -> Iterator[None]:
    """Lightning's own would time out as each strategy likes, and hold a failed rank at its exit."""
    if ranks.size == 1:
        yield
        return
    device = trainer.strategy.root_device
    usual = "nccl" if device.type == "cuda" and not are_slices() else "gloo"  # NCCL cannot join MIG slices
    backend = getattr(trainer.strategy, "process_group_backend", None) or usual
    ranks.is_training = True
    distributed.init_process_group(
        backend,
        store=_store(),
        rank=ranks.rank,
        world_size=ranks.size,
        timeout=LONGEST_WAIT,
        device_id=device if backend == "nccl" else None,
    )
    yield
    ranks.wait_for_all("the end of training")
    close_process_group()
    ranks.is_training = False


def close_process_group() -> None:
    """A gloo thread that frees a tensor while Python shuts down aborts the process, after all its work."""
    distributed.destroy_process_group()
    gc.collect()  # a DistributedDataParallel that is no longer used still holds the group


def _store() -> distributed.TCPStore:
    address, port, listener = ranks.launch.address, 0, None
    if ranks.is_main:
        door = open_port(address)
        port, listener = door.getsockname()[1], door.detach()
    port = ranks.from_main("the start of training", port)
    return distributed.TCPStore(address, port, ranks.size, ranks.is_main, master_listen_fd=listener)
