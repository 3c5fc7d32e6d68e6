"""Score images in groups that are shared out among devices and saved as they finish."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pandas as pd
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn

from lit_crdp.callbacks.progress import progress_bar
from lit_crdp.cluster import ranks
from lit_crdp.data import Images
from lit_crdp.intervals import Share
from lit_crdp.runs import Evaluation, with_paths


@dataclass(frozen=True)
class Group:
    """Images that share a random stream. `progress` takes the number of them just finished."""

    number: int
    images: Tensor
    labels: Tensor
    progress: Callable[[float], None]


class GroupedEvaluation(Callback, ABC):
    """Runs in `Trainer.test` over `groups`. Ranks take them in turn, so each image gives exactly one row."""

    title: str

    def __init__(self, evaluation: Evaluation, images: Images, group_size: int) -> None:
        self.evaluation, self.images, self._size = evaluation, images, group_size
        self.groups = list(range(math.ceil(len(images) / group_size)))
        self.files: Mapping[int, str] = {}  # by index, where the images are files
        self._open = ExitStack()

    @abstractmethod
    def begin(self, classifier: nn.Module, example: Tensor) -> None:
        """Get ready for a classifier that is on its device, as is `example`, the first group's images."""

    @abstractmethod
    def score(self, group: Group) -> Mapping[str, Tensor | list]:
        """Columns with one value for each image of the group."""

    @abstractmethod
    def summarise(self, rows: pd.DataFrame) -> dict[str, Any]:
        """The figures for all rows."""

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._started = time.monotonic()
        own = {number: len(self._subset(number)) for number in self.groups[ranks.rank :: ranks.size]}
        self._pending = {
            number for number, size in own.items() if not self.evaluation.has_group(number, size)
        }
        self.begin(
            pl_module.get_submodule("classifier"), self._subset(0).to(pl_module.device).batch(slice(None))[0]
        )
        done = sum(size for number, size in own.items() if number not in self._pending)
        bar = progress_bar(self.title, sum(own.values()), done, ranks.is_main)
        self._advance = self._open.enter_context(bar)

    def on_test_batch_start(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        batch: int,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if batch in self._pending:
            subset = self._subset(batch)
            group = Group(batch, *subset.to(pl_module.device).batch(slice(None)), self._advance)
            columns = {"index": subset.indices, "label": subset.labels, **self.score(group)}
            lists = {
                name: cells.tolist() if isinstance(cells, Tensor) else cells
                for name, cells in columns.items()
            }
            self.evaluation.save_group(batch, pd.DataFrame(lists))

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._open.close()
        ranks.wait_for_all("the last group", self.evaluation.path)
        if ranks.is_main:
            rows = self.evaluation.merged_groups(len(self.groups))
            summary = {
                "split": self.evaluation.settings["split"],
                "images": len(rows),
                **self.summarise(rows),
            }
            seconds = time.monotonic() - self._started
            rows = with_paths(rows, self.files)
            self.evaluation.finish(rows, summary | {"device": pl_module.device.type, "seconds": seconds})
        ranks.wait_for_all("an evaluation's summary", self.evaluation.path)

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        self._open.close()

    def _subset(self, group: int) -> Images:
        return self.images.subset(slice(group * self._size, (group + 1) * self._size))


def with_intervals(
    shares: Mapping[str, Any], images: int, failure_probability: float = 0.0
) -> dict[str, Any]:
    """The shares, and under `intervals` the same keys with [low, high]. Shares may be nested."""

    def interval(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: interval(item) for key, item in value.items()}
        return None if value is None else Share.of(value, images, failure_probability).ends

    return {**shares, "intervals": interval(shares)}
