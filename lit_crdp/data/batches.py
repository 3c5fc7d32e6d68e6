"""Batches cut from a split by indexing: no workers, and no work for each image."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_crdp.data.images import Images
from lit_crdp.execution import derive_seed


@dataclass(frozen=True)
class Batches:
    """A data loader. `plan` gives the positions in each batch of the current pass."""

    images: Images
    plan: Callable[[], tuple[Tensor, ...]]

    def __len__(self) -> int:
        return len(self.plan())

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        # A generator plans at the first batch. Lightning makes its iterator before it knows the epoch.
        plan = self.plan()
        if isinstance(self.images.pixels, Tensor):
            yield from map(self.images.batch, plan)
            return
        # Files are decoded one batch ahead, on the host: the device may be capturing a graph meanwhile.
        on_host, device = self.images.to("cpu"), self.images.labels.device
        with ThreadPoolExecutor(1) as pool:
            ahead = [pool.submit(on_host.batch, positions) for positions in plan[:1]]
            for following in range(1, len(plan) + 1):
                ahead += [
                    pool.submit(on_host.batch, positions) for positions in plan[following : following + 1]
                ]
                pixels, labels = ahead.pop(0).result()
                yield pixels.to(device), labels.to(device)


def shuffled(size: int, *keys: int | str) -> Tensor:
    """The permutation that `keys` name. It leaves torch's own random state alone."""
    return torch.randperm(size, generator=torch.Generator().manual_seed(derive_seed(*keys)))


def training_plan(order: Tensor, batch_size: int, rank: int, ranks: int) -> tuple[Tensor, ...]:
    """Equally many images for each rank. A last batch of one, which batch norm refuses, is left out."""
    share = len(order) // ranks
    if share % batch_size == 1 and share > 1:
        share -= 1
    return order[rank::ranks][:share].contiguous().split(batch_size)


def evaluation_plan(order: Tensor, batch_size: int, rank: int, ranks: int) -> tuple[Tensor, ...]:
    """Each image on exactly one rank."""
    return order[rank::ranks].contiguous().split(batch_size)
