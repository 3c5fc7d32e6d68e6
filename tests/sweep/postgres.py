"""A PostgreSQL server for the tests that ask for one."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest

from lit_crdp.sweep.database import URL_VARIABLE


class Server:
    """A throwaway PostgreSQL server on loopback, in Berlin time."""

    password = "s3cret{%/@}" + secrets.token_hex(4)

    def __init__(self, binaries, folder):
        self.binaries, self.data = binaries, folder / "data"
        self.user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root
        (folder / "password").write_text(self.password)
        if self.user:
            shutil.chown(folder, self.user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self._call("initdb", "-U", "sweeper", "-A", "scram-sha-256", "--no-sync", "--pwfile", "password")
        with (self.data / "postgresql.conf").open("a") as settings:
            settings.write(f"port={self.port}\nlisten_addresses='127.0.0.1'\nunix_socket_directories=''\n")
            settings.write("timezone='Europe/Berlin'\nfsync=off\n")

    def _call(self, program, *arguments):
        command = [self.binaries / program, "-D", self.data, *arguments]
        subprocess.run(command, check=True, user=self.user, cwd=self.data.parent, stdout=subprocess.DEVNULL)

    def start(self):
        self._call("pg_ctl", "-l", "log", "start")

    def stop(self):
        self._call("pg_ctl", "-m", "immediate", "stop")

    def url(self):
        return f"postgres://sweeper:{quote(self.password, safe='')}@127.0.0.1:{self.port}/postgres"


@pytest.fixture(scope="session")
def server():
    programs = [shutil.which("pg_ctl"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/pg_ctl"))]
    if not any(programs):
        pytest.skip("needs PostgreSQL's server programs")
    pytest.importorskip("psycopg")
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(next(filter(None, programs))).resolve().parent, Path(folder))
        server.start()
        yield server
        server.stop()


@pytest.fixture(autouse=True)
def no_outside_database(monkeypatch):
    monkeypatch.delenv(URL_VARIABLE, raising=False)


@pytest.fixture
def postgres(server, monkeypatch):
    """The server, with an empty database named in the environment."""
    import psycopg

    with psycopg.connect(server.url(), autocommit=True) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    monkeypatch.setenv(URL_VARIABLE, server.url())
    return server
