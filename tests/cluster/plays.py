"""What three ranks do in each case of test_ranks.py. Without torch, so that they start at once."""

import atexit
import ctypes
import multiprocessing
import os
import signal
import sys
import time
from functools import partial

from lit_crdp.cluster import lines, ranks, stopping, supervise, supervision
from lit_crdp.errors import UserError


def gathering():
    print(ranks.gather("squares", ranks.rank**2), ranks.from_main("a name", f"rank {ranks.rank}"))


def refusal():
    if ranks.rank == 2:
        raise UserError("No such file here.")
    time.sleep(600)


def refusal_before_a_shutdown_that_hangs():
    supervision.SECONDS_TO_EXIT = 3
    atexit.register(time.sleep, 600)
    ranks.wait_for_all("the refusal")
    refusal()


def early_exit():
    if ranks.rank == 2:
        sys.exit(0)


def killed():
    if ranks.rank == 1:
        if os.fork() == 0:  # a loader's worker, which outlives it
            os.close(1), os.close(2)
            time.sleep(600)
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(600)


def signal_to_a_stuck_rank():
    if ranks.rank == 1:
        stopping_soon = f"sleep 0.3; kill -USR1 {os.getpid()}"
        os.posix_spawnp("sh", ["sh", "-c", stopping_soon], os.environ)
    # Like a collective, a mutex that is locked twice lets no Python handler run.
    mutex, libc = ctypes.create_string_buffer(64), ctypes.CDLL(None)
    libc.pthread_mutex_lock(mutex), libc.pthread_mutex_lock(mutex)


def other_settings():
    ranks.require_same("their settings", ranks.rank == 2)


def other_commands():
    ranks.wait_for_all("certify" if ranks.rank else "fit")


def pool_of_the_user():
    with multiprocessing.get_context("fork").Pool(1) as pool:  # leaving it sends the worker SIGTERM
        pool.apply_async(time.sleep, [600])
        time.sleep(0.2)
    time.sleep(0.3)


def work():
    ranks.join()
    globals()[sys.argv[1]]()


if __name__ == "__main__":
    stopping.SECONDS_TO_UNWIND = 3
    lines.SECONDS_TO_MEET = float(os.environ.get("PATIENCE", lines.SECONDS_TO_MEET))
    sys.exit(supervise([], work, partial(print, flush=True), is_program=True))
