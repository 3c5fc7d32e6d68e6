"""A process's place among those that srun, torchrun or the command itself started."""

import os
import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from lit_crdp.errors import UserError

_PORTS = range(20_000, 30_000)  # below those that the system hands out


@dataclass(frozen=True)
class Launch:
    """`address` and `port` are where the ranks meet, and `job` tells them from strangers there."""

    rank: int = 0
    size: int = 1
    local_rank: int = 0
    nodes: int = 1
    address: str = "127.0.0.1"
    port: int = 0
    job: str = ""

    @classmethod
    def of_this_process(cls) -> "Launch":
        given = os.environ
        try:
            # First, since srun may have started torchrun.
            if {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"} <= given.keys():
                return _from_torchrun(given)
            if _is_task_of_a_step(given):
                return _from_srun(given)
        except (KeyError, ValueError) as error:
            raise UserError(f"A variable that srun or torchrun sets is missing or wrong: {error}") from error
        return cls()

    @property
    def layout(self) -> dict[str, int]:
        """As a Trainer's arguments, which know only nodes of one size."""
        nodes = self.size if self.size % self.nodes else self.nodes
        return {"devices": self.size // nodes, "num_nodes": nodes}

    def variables(self, rank: int) -> dict[str, str]:
        """What torchrun would set for another rank on this machine."""
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": self.size, "LOCAL_WORLD_SIZE": self.size}
        meeting = {"MASTER_ADDR": self.address, "MASTER_PORT": self.port, "TORCHELASTIC_RUN_ID": self.job}
        variables = place | meeting | {"TORCHELASTIC_USE_AGENT_STORE": False}
        return {name: str(value) for name, value in variables.items()}


def _is_task_of_a_step(given: Mapping[str, str]) -> bool:
    """A job that is submitted from an interactive one inherits its variables, so no single one can tell."""
    is_typed = "SLURM_PTY_PORT" in given and os.isatty(0)  # of a terminal's tasks, only the first runs it
    tasks = given.get("SLURM_STEP_NUM_TASKS")
    return tasks is not None and tasks == given.get("SLURM_NTASKS") and not is_typed


def _from_torchrun(given: Mapping[str, str]) -> Launch:
    size = int(given["WORLD_SIZE"])
    return Launch(
        rank=int(given["RANK"]),
        size=size,
        local_rank=int(given.get("LOCAL_RANK", 0)),
        nodes=int(given.get("GROUP_WORLD_SIZE") or size // int(given.get("LOCAL_WORLD_SIZE", 1))),
        address=given["MASTER_ADDR"],
        port=int(given["MASTER_PORT"]),
        job=given.get("TORCHELASTIC_RUN_ID", ""),
    )


def _from_srun(given: Mapping[str, str]) -> Launch:
    # The port of srun itself tells apart the attempts of a job, and clusters that share a node.
    job = f"{given['SLURM_JOB_ID']}.{given['SLURM_STEP_ID']}:{given.get('SLURM_SRUN_COMM_PORT')}"
    return Launch(
        rank=int(given["SLURM_PROCID"]),
        size=int(given["SLURM_STEP_NUM_TASKS"]),
        local_rank=int(given["SLURM_LOCALID"]),
        nodes=int(given["SLURM_STEP_NUM_NODES"]),
        address=given.get("MASTER_ADDR") or _first_host(given["SLURM_STEP_NODELIST"]),
        port=int(given.get("MASTER_PORT") or _PORTS[zlib.crc32(job.encode()) % len(_PORTS)]),
        job=job,
    )


def _first_host(hosts: str) -> str:
    """gpu03 of gpu[03-05,09],cpu1."""
    return re.sub(r"\[(\d+)[^]]*]", r"\1", hosts).partition(",")[0]
