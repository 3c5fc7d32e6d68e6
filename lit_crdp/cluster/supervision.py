"""Run a command so that the first error or signal on any rank ends all of them, with one message."""

import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from lit_crdp.cluster.group import ranks
from lit_crdp.cluster.stopping import EXPECTED_ERRORS, Ending, Stopping

SECONDS_TO_EXIT = 25
_SECONDS_FOR_THE_CAUSE = 0.5


def supervise(
    words: Sequence[str], work: Callable[[], None], report: Callable[[Ending], None], is_program: bool = False
) -> int:
    """The exit status of `work`, which is the command `words`. One rank on each node reports an ending.

    `is_program` says that the process exits with the command, which Python's shutdown must then not hold up.
    """

    def begin_to_end(ending: Ending) -> None:
        if is_program:
            signal.alarm(SECONDS_TO_EXIT)  # its default action ends the process, whatever that is doing
        ranks.tell(ending)

    def leave(ending: Ending) -> int:
        if ranks.launch.local_rank == 0:
            report(ending)
        ranks.leave()
        if ranks.is_training:
            _exit_now(ending.status)  # closing their process group would wait for ranks that are gone
        return ending.status

    stopping = Stopping(begin_to_end, on_overdue=lambda ending: _exit_now(leave(ending)))
    ranks.words, ranks.on_ending = words, stopping.interrupt
    with ExitStack() as stack:
        stack.enter_context(stopping.on_signals())
        stack.callback(ranks.leave)
        try:
            try:
                work()
                ranks.finish()
            finally:
                stopping.is_unwinding = True
        except BaseException as error:
            return leave(_cause(error, stopping))
    return 0


def _cause(error: BaseException, stopping: Stopping) -> Ending:
    if ranks.size > 1 and not stopping.has_ended:
        # The error may only follow from another rank's, or be one that the first rank has too.
        time.sleep(_SECONDS_FOR_THE_CAUSE * (1 if ranks.is_main else 2))
    if not (stopping.has_ended or isinstance(error, EXPECTED_ERRORS)):
        if ranks.size == 1:
            raise error
        traceback.print_exception(error)
    origin = None if ranks.is_main else f"rank {ranks.rank} ({socket.gethostname()})"
    return stopping.end(Ending.by_error(error, origin))


def _exit_now(status: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
