"""Time limits on calls to the W&B client, some of whose requests have none."""

from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import TypeVar

import psutil

_IDLE_BYTES = 4000  # the client's heartbeats, logs and our own request stay below this
T = TypeVar("T")


def within(seconds: float, call: Callable[[], T]) -> T:
    """The result of `call`, or a TimeoutError."""
    return _in_background(call).result(seconds)


def while_uploading(seconds: float, call: Callable[[], T], ping: Callable[[], object]) -> T:
    """The result of `call`, however long it takes, or a TimeoutError after `seconds` without progress.

    Progress takes both moving bytes and an answer to `ping`: retries to a broken server move bytes too.
    """
    result = _in_background(call)
    wait([result], 1)  # most calls need no watching
    while not result.done():
        before, answer = _bytes_sent(), _in_background(ping)
        wait([result], seconds)
        after = _bytes_sent()
        has_stalled = before is not None and after is not None and after - before < _IDLE_BYTES
        if has_stalled or not answer.done() or answer.exception():
            break
    return result.result(0)


def _bytes_sent() -> int | None:
    """Asked of Linux, since the client has no public counter. None on other systems."""
    with suppress(psutil.Error, AttributeError, OSError):
        for child in psutil.Process().children():
            if child.name() == "wandb-core":
                return child.io_counters().write_chars - _bytes_queued(child)
    return None


def _bytes_queued(process: psutil.Process) -> int:
    """Written to its sockets, but not yet acknowledged. On a slow link, that can be a whole file."""
    ports = {one.laddr.port for one in process.net_connections("tcp") if one.laddr}
    tables = Path(f"/proc/{process.pid}/net").glob("tcp*")
    sockets = (line.split() for table in tables for line in table.read_text().splitlines()[1:])
    return sum(
        int(queues.partition(":")[0], 16)
        for _, address, _, _, queues, *_ in sockets
        if int(address.partition(":")[2], 16) in ports
    )


def _in_background(call: Callable[[], T]) -> Future[T]:
    result: Future[T] = Future()

    def work() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    # An executor's thread would be joined at exit, which is the wait that this avoids.
    Thread(target=work, daemon=True).start()
    return result
