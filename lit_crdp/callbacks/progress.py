"""Progress with the time remaining: a bar on a terminal, and a line now and then in a log."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

from lightning import Callback, LightningModule, Trainer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

log = logging.getLogger(__name__)
_SECONDS_BETWEEN_LINES = 30


@contextmanager
def progress_bar(
    title: str, total: float, done: float = 0, shown: bool = True
) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the amount of work just finished."""
    console, shown = Console(stderr=True), shown and log.isEnabledFor(logging.INFO)
    columns = TextColumn(title, markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
    hidden = not (shown and console.is_terminal)
    with Progress(
        *columns, console=console, disable=hidden, speed_estimate_period=600, refresh_per_second=2
    ) as bar:
        bar.add_task(title, total=total, completed=int(done))
        (task,), last_line = bar.tasks, time.monotonic()

        def advance(amount: float) -> None:
            nonlocal last_line
            bar.advance(task.id, amount)
            if (
                shown
                and hidden
                and time.monotonic() - last_line > _SECONDS_BETWEEN_LINES
                and task.time_remaining
            ):
                last_line = time.monotonic()
                log.info(
                    "%s: %.0f%%, %s left", title, task.percentage, timedelta(seconds=task.time_remaining)
                )

        yield advance


class TrainingProgress(Callback):
    """One bar over all epochs."""

    def __init__(self) -> None:
        self._open = ExitStack()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        batches = trainer.num_training_batches
        total = trainer.estimated_stepping_batches * trainer.accumulate_grad_batches
        bar = progress_bar("Training", total, trainer.current_epoch * batches, trainer.is_global_zero)
        self._advance = self._open.enter_context(bar)

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self._advance(1)

    def on_train_end(self, *args: Any, **kwargs: Any) -> None:
        self._open.close()

    on_exception = on_train_end
