"""A connection between the first rank and each of the others.

torch's collectives cannot serve: under NCCL they neither notice a peer's exit nor let a signal through.
A socket closes however its process ends.
"""

import json
import logging
import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import timedelta
from queue import SimpleQueue
from threading import Thread
from typing import Any

from lit_crdp.cluster.launch import Launch
from lit_crdp.cluster.stopping import Ending
from lit_crdp.errors import RunFailure

log = logging.getLogger(__name__)
SECONDS_TO_MEET = 600
_SECONDS_TO_GREET = 10
_LONGEST_GREETING = 1024
# A node that vanishes closes nothing. These notice it after two minutes, which outlasts a network's hiccups.
_KEEPALIVE = {"TCP_KEEPIDLE": 60, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 6}
_CLOSED = object()


class Line:
    """Carries JSON to and from the rank `peer`."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._reader = connection, connection.makefile("rb")
        self._received: SimpleQueue[Any] = SimpleQueue()
        self.peer, self.may_close = 0, False
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name in _KEEPALIVE.keys() & vars(socket).keys():
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE[name])

    def greet(self, launch: Launch) -> bool:
        """Whether the other end belongs to the same job."""
        self._connection.settimeout(_SECONDS_TO_GREET)
        with suppress(OSError, ValueError, TypeError):
            self._write([launch.job, launch.size, launch.rank])
            job, size, self.peer = json.loads(self._reader.readline(_LONGEST_GREETING))
            self._connection.settimeout(None)
            return (job, size) == (launch.job, launch.size) and self.peer in range(size)
        return False

    def listen(self, on_ending: Callable[[Ending], None]) -> None:
        Thread(target=self._listen, args=[on_ending], daemon=True).start()
        os.register_at_fork(after_in_child=self._disown)

    def send(self, value: Any) -> None:
        self._write({"value": value})

    def receive(self) -> Any:
        if (value := self._received.get()) is _CLOSED:
            raise RunFailure(self._loss)
        return value

    def tell(self, ending: Ending) -> None:
        self._write({"ending": asdict(ending)})

    def close(self) -> None:
        self.may_close = True
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)
        self._reader.close()
        self._connection.close()

    @property
    def _loss(self) -> str:
        return f"Rank {self.peer} is gone without a word: it was killed, ran out of memory or lost its node."

    def _write(self, message: Any) -> None:
        with suppress(OSError):  # the listener reports a peer that is gone
            self._connection.sendall(json.dumps(message).encode() + b"\n")

    def _listen(self, on_ending: Callable[[Ending], None]) -> None:
        with suppress(OSError, ValueError):
            for message in map(json.loads, self._reader):
                if "ending" in message:
                    on_ending(Ending(**message["ending"]))
                    return
                self._received.put(message["value"])
        if not self.may_close:
            on_ending(Ending(1, self._loss))
        self._received.put(_CLOSED)

    def _disown(self) -> None:
        """A forked worker that outlived its rank would keep the line open."""
        with suppress(OSError):
            os.close(self._connection.detach())


def open_port(address: str, port: int = 0) -> socket.socket:
    """On loopback alone where all ranks are local. A node's name may mean loopback to that node only."""
    try:
        if address in ("127.0.0.1", "localhost"):
            return socket.create_server(("127.0.0.1", port))
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        return socket.create_server(("", port), family=family, dualstack_ipv6=both)
    except OSError as error:
        raise RunFailure(
            f"The ranks cannot meet on port {port}: {error.strerror}. Set MASTER_PORT."
        ) from error


def answer_all(launch: Launch, door: socket.socket) -> list[Line]:
    """The first rank's lines, in the order of the ranks."""
    lines, deadline = dict[int, Line](), time.monotonic() + SECONDS_TO_MEET
    door.settimeout(min(30, SECONDS_TO_MEET))
    while missing := [rank for rank in range(1, launch.size) if rank not in lines]:
        if time.monotonic() > deadline:
            raise RunFailure(
                f"Rank {missing[0]} did not arrive in {SECONDS_TO_MEET} s. Each of the {launch.size} tasks "
                "must run this command; for a command of its own, use srun --ntasks 1."
            )
        try:
            line = Line(door.accept()[0])
        except TimeoutError:
            log.info("Waiting for %d of %d ranks, such as rank %d", len(missing), launch.size, missing[0])
            continue
        if line.greet(launch) and line.peer in missing:
            lines[line.peer] = line
        else:
            line.close()
    return [lines[rank] for rank in sorted(lines)]


def call_first(launch: Launch, port: int) -> Line:
    """Another rank's line, once the first rank is there."""
    deadline = time.monotonic() + SECONDS_TO_MEET
    while time.monotonic() < deadline:
        try:
            line = Line(socket.create_connection((launch.address, port), _SECONDS_TO_GREET))
            if line.greet(launch):
                return line
            line.close()
        except socket.gaierror as error:
            raise RunFailure(f"Rank 0's node {launch.address} has no address. Set MASTER_ADDR.") from error
        except OSError:
            pass
        time.sleep(0.1)
    raise RunFailure(f"Rank 0 did not answer at {launch.address}:{port} in {SECONDS_TO_MEET} s.")


def meet(launch: Launch) -> list[Line]:
    """The lines of a rank that a launcher started."""
    is_port_taken = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if launch.rank > 0:
        return [call_first(launch, _through_torchrun(launch) if is_port_taken else launch.port)]
    with open_port(launch.address, 0 if is_port_taken else launch.port) as door:
        if is_port_taken:
            _through_torchrun(launch, door.getsockname()[1])
        return answer_all(launch, door)


def _through_torchrun(launch: Launch, port: int | None = None) -> int:
    """Hand on the first rank's port, in the store that torchrun keeps on its own."""
    from torch.distributed import TCPStore

    store = TCPStore(launch.address, launch.port, timeout=timedelta(seconds=SECONDS_TO_MEET))
    # The store outlives a restart, and each command of a script.
    attempt = f"lit_crdp/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"
    key = f"{attempt}/port {store.add(f'{attempt}/commands of {launch.rank}', 1)}"
    if port is not None:
        store.set(key, str(port))
    return int(store.get(key))
