"""The processes that share one command, each with one device."""

import os
import secrets
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from lit_crdp.cluster.children import start_python
from lit_crdp.cluster.gpus import keep_own_slice
from lit_crdp.cluster.launch import Launch
from lit_crdp.cluster.lines import Line, answer_all, meet, open_port
from lit_crdp.cluster.stopping import Ending
from lit_crdp.errors import UserError

T = TypeVar("T")
_REMEDY = "Tasks that start together share one command. Separate runs take a job array, or srun --ntasks 1."


@dataclass
class Ranks:
    """This process among them: alone, until it joins or starts others. Values must fit in JSON."""

    words: Sequence[str] = ()
    on_ending: Callable[[Ending], None] = print
    launch: Launch = field(default_factory=Launch)
    is_training: bool = False
    _lines: list[Line] = field(default_factory=list)
    _children: list[subprocess.Popen] = field(default_factory=list)

    @property
    def rank(self) -> int:
        return self.launch.rank

    @property
    def size(self) -> int:
        return self.launch.size

    @property
    def is_main(self) -> bool:
        """The first rank alone writes a run's records, prints results and talks to W&B."""
        return self.rank == 0

    def join(self) -> None:
        """Meet the others, if a launcher has started several."""
        if (launch := Launch.of_this_process()).size > 1:
            self.launch = launch
            keep_own_slice(launch.local_rank)
            self._listen(meet(launch))

    def start(self, size: int) -> None:
        """Have further processes on this machine repeat the command."""
        with open_port(self.launch.address) as door:
            self.launch = Launch(size=size, port=door.getsockname()[1], job=secrets.token_hex(8))
            for rank in range(1, size):
                variables = os.environ | self.launch.variables(rank)
                self._children.append(start_python(["-m", "lit_crdp", *self.words], variables))
            self._listen(answer_all(self.launch, door))

    def gather(self, what: str, value: T) -> list[T]:
        """Each rank's value, once all have come to `what`."""
        if not self.is_main:
            self._lines[0].send([what, value])
            return self._lines[0].receive()
        values = [value]
        for line in self._lines:
            other, value = line.receive()
            if other != what:
                raise UserError(f"Rank {line.peer} came to {other}, and rank 0 to {what}.\n{_REMEDY}")
            values.append(value)
        for line in self._lines:
            line.send(values)
        return values

    def wait_for_all(self, what: str, folder: Path | None = None) -> None:
        """Afterwards, each rank sees what the others wrote in `folder`."""
        self.gather(what, None)
        if folder and self.size > 1:
            list(os.walk(folder))  # until a folder is listed, NFS may say that a new file is absent

    def from_main(self, what: str, value: T) -> T:
        return self.gather(what, value)[0]

    def require_same(self, what: str, value: Any) -> None:
        first, *others = self.gather(what, value)
        for rank, other in enumerate(others, 1):
            if other != first:
                raise UserError(f"Ranks 0 and {rank} differ in {what}.\n{_REMEDY}")

    def tell(self, ending: Ending) -> None:
        for line in self._lines:
            line.tell(ending)

    def finish(self) -> None:
        """No rank succeeds before all do."""
        for line in self._lines:
            line.may_close = True
        self.wait_for_all("the end")
        for child in self._children:
            child.wait()

    def leave(self) -> None:
        """Be alone again. A child that is left has nothing to save, since files are whole or absent."""
        for line in self._lines:
            line.close()
        for child in self._children:
            child.kill()
            child.wait()
        self.launch, self._lines, self._children = Launch(), [], []

    def _listen(self, lines: list[Line]) -> None:
        self._lines = lines
        for line in lines:
            line.listen(self.on_ending)


ranks = Ranks()
