"""This machine's worker processes: start them, replace the dead, and leave none behind."""

import errno
import logging
import os
import pickle
import secrets
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Thread

from lit_crdp.cluster.children import start_python
from lit_crdp.errors import RunFailure
from lit_crdp.sweep.database import URL_VARIABLE
from lit_crdp.sweep.study import SharedStudy, worker_of
from lit_crdp.sweep.worker import DISK_FULL, LEAVING_SECONDS, Job

log = logging.getLogger(__name__)
_MOST_FALSE_STARTS = 3


class Process:
    """One worker. `false_starts` counts those before it in a row that died without ever taking a trial."""

    def __init__(self, job: Job, variables: Mapping[str, str], logs: Path, false_starts: int = 0) -> None:
        self.name, self.variables, self.false_starts = secrets.token_hex(4), variables, false_starts
        self.log_path = logs / f"{self.name}.log"
        inherited = {name: value for name, value in os.environ.items() if name != URL_VARIABLE}
        logs.mkdir(exist_ok=True)
        with self.log_path.open("wb") as output:
            self.popen = start_python(
                ["-u", "-m", "lit_crdp.sweep.worker", self.name],
                {**inherited, **variables},
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                # Ctrl-C is for the launcher, and the worker's own children can be ended with it.
                start_new_session=True,
            )
        assert self.popen.stdin is not None
        self.pipe = self.popen.stdin
        with suppress(BrokenPipeError):
            pickle.dump(job, self.pipe)

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()
        self.pipe.close()

    @property
    def ending(self) -> str:
        status = self.popen.returncode
        if status == -signal.SIGKILL:
            return "was killed, as happens when the machine runs out of memory."
        if status < 0:
            return f"ended on signal {-status} ({signal.strsignal(-status)})."
        last_line = self.log_path.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"exited with status {status}; logs/{self.log_path.name} ends: {last_line[:200]}"


class Workers:
    def __init__(self, job: Job, study: SharedStudy, logs: Path) -> None:
        self._job, self._study, self._logs = job, study, logs
        self._processes: list[Process] = []

    def start(self, environments: Sequence[Mapping[str, str]]) -> None:
        for variables in environments:
            self._processes.append(Process(self._job, variables, self._logs))

    def replace_dead(self) -> None:
        for process in [process for process in self._processes if process.popen.poll() is not None]:
            if process.popen.returncode == DISK_FULL:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._logs.parent))
            self._replace(process, process.ending)

    def drop_silent(self) -> None:
        """Take back the trials of workers on any machine whose heartbeats have stopped."""
        silent, loss = self._study.silent_workers(), f"sent no heartbeat for {self._job.plan.grace} s."
        for process in [process for process in self._processes if process.name in silent]:
            self._replace(process, loss)
        if silent:
            self._study.release(silent, loss)

    def _replace(self, process: Process, loss: str) -> None:
        process.kill()
        log.warning("Worker %s %s", process.name, loss)
        has_worked = any(worker_of(trial) == process.name for trial in self._study.trials())
        false_starts = 0 if has_worked else process.false_starts + 1
        self._study.release([process.name], loss)
        self._processes.remove(process)
        if false_starts < _MOST_FALSE_STARTS:
            self._processes.append(Process(self._job, process.variables, self._logs, false_starts))
        elif not self._processes:
            raise RunFailure(f"No worker could start. The last one {loss}")

    def stop(self) -> None:
        for process in self._processes:
            process.pipe.close()
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.popen.wait(LEAVING_SECONDS)
            process.kill()
        # For workers that a signal reached first. If the database is away, their heartbeats will tell.
        release = Thread(target=self._release_all, daemon=True)
        release.start()
        release.join(LEAVING_SECONDS)

    def _release_all(self) -> None:
        with suppress(OSError, RunFailure):
            self._study.release([process.name for process in self._processes])
