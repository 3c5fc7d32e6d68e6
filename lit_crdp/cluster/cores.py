"""Share a machine's cores among the processes that one command starts."""

import os


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_share(processes: int) -> dict[str, str]:
    """As a variable, unless the user has set it. A lone process keeps its default, and so its rounding."""
    if processes == 1 or "OMP_NUM_THREADS" in os.environ:
        return {}
    return {"OMP_NUM_THREADS": str(max(1, usable_cores() // processes))}
