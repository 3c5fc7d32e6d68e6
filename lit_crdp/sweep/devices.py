"""How many workers a machine gets, and what each of them may see."""

from collections.abc import Sequence

from lit_crdp.cluster.cores import thread_share, usable_cores
from lit_crdp.errors import check_count

MOST_WORKERS = 256
_CORES_FOR_CPU_WORKER = 4


def worker_environments(
    gpus: Sequence[str], workers: int | None = None, per_gpu: int = 1
) -> list[dict[str, str]]:
    """The variables that give each worker one of the named `gpus`, and its share of the cores."""
    check_count("--workers_per_gpu", per_gpu, at_most=MOST_WORKERS)
    if workers is None:
        workers = len(gpus) * per_gpu or max(1, usable_cores() // _CORES_FOR_CPU_WORKER)
    check_count("--workers", workers, at_most=MOST_WORKERS)
    devices = gpus or [""]
    threads = thread_share(workers)
    return [{"CUDA_VISIBLE_DEVICES": devices[index % len(devices)], **threads} for index in range(workers)]
