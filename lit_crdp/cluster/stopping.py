"""End a command early, by a signal or at another rank's word, even while it is stuck in C code."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from threading import Thread, Timer, main_thread
from types import FrameType

from lit_crdp.errors import BelowTheBar, RunFailure, UserError

SECONDS_TO_UNWIND = 20  # SLURM and torchrun kill a process 30 s after they tell it to stop
EXPECTED_ERRORS = (UserError, RunFailure, OSError, MemoryError, BelowTheBar)


@dataclass(frozen=True)
class Ending:
    """Why a command ends early. `origin` names the rank where that began, unless it is the first."""

    status: int
    message: str
    origin: str | None = None

    @classmethod
    def by_signal(cls, number: int) -> "Ending":
        return cls(128 + number, "Stopped. The same command resumes from the last saved work.")

    @classmethod
    def by_error(cls, error: BaseException, origin: str | None) -> "Ending":
        status = 2 if isinstance(error, UserError) else 3 if isinstance(error, BelowTheBar) else 1
        kind = "" if isinstance(error, EXPECTED_ERRORS) and str(error) else type(error).__name__
        return cls(status, ": ".join(filter(None, [kind, str(error)])), origin)

    @property
    def is_error(self) -> bool:
        return self.status < 128

    def __str__(self) -> str:
        place = f" on {self.origin}" if self.origin else ""
        return f"Error{place}: {self.message}" if self.is_error else self.message


class Stopping:
    """The first ending counts. It goes to `on_first`, and to `on_overdue` if unwinding takes too long."""

    def __init__(self, on_first: Callable[[Ending], None], on_overdue: Callable[[Ending], None]) -> None:
        self._on_first, self._endings = on_first, list[Ending]()
        self._deadline = Timer(SECONDS_TO_UNWIND, lambda: on_overdue(self._endings[0]))
        self._deadline.daemon = True
        self._process, self.is_unwinding = os.getpid(), False

    @property
    def has_ended(self) -> bool:
        return bool(self._endings)

    def end(self, ending: Ending) -> Ending:
        """Returns the one that counts. It takes no lock, since signal handlers call it too."""
        self._endings.append(ending)
        if self._endings[0] is ending:
            self._deadline.start()
            self._on_first(ending)
        return self._endings[0]

    def interrupt(self, ending: Ending) -> None:
        """From another thread. Only a signal wakes a main thread that waits."""
        self.end(ending)
        if not self.is_unwinding:
            signal.pthread_kill(main_thread().ident or 0, signal.SIGUSR1)

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """SLURM sends SIGTERM to cancel or requeue a job, and SIGUSR1 to warn of its time limit."""
        numbers = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1
        heard, told = os.pipe()
        os.set_blocking(told, False)
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))  # a worker's signals are its own
        Thread(target=self._listen, args=[heard, numbers], daemon=True).start()
        with ExitStack() as restoring:
            restoring.callback(self._deadline.cancel)
            restoring.callback(os.close, told)
            restoring.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(told))
            for number in numbers:
                restoring.callback(signal.signal, number, signal.signal(number, self._unwind))
            yield

    def _listen(self, heard: int, numbers: tuple[int, ...]) -> None:
        """Python's handlers wait for the main thread, which may be in a collective that never returns."""
        with open(heard, "rb", buffering=0) as signals:
            while number := signals.read(1):
                if number[0] in numbers:
                    self.end(Ending.by_signal(number[0]))

    def _unwind(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._process:
            os._exit(128 + number)  # a forked worker, whose parent has the files
        status = self.end(Ending.by_signal(number)).status
        # Launchers repeat their signals, which must not cut the clean-up short. A second Ctrl-C may.
        if not self.is_unwinding or number == signal.SIGINT:
            self.is_unwinding = True
            raise SystemExit(status)
