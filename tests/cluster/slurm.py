"""A real SLURM of two nodes on loopback, each with four files that pass for GPUs."""

import getpass
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.tiny import ROOT
from tests.waiting import wait_for

PATH = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], "/usr/sbin"])
NODES = ("n1", "n2")
_CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser={user}
SlurmdUser={user}
AuthType=auth/munge
AuthInfo=socket={folder}/munge.sock,cred_expire=10
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MessageTimeout=60
KillWait=60
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
GresTypes=gpu
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]} CPUs=16 Gres=gpu:4
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]} CPUs=16 Gres=gpu:4
PartitionName=p Nodes=n1,n2 Default=YES State=UP
"""


def is_installed():
    return all(shutil.which(name, path=PATH) for name in ("munged", "slurmctld", "slurmd", "srun"))


def free_ports(count):
    with ExitStack() as held:
        return [
            held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)
        ]


def script_of_the_manual(name):
    blocks = re.findall(
        r"^```sh\n(#!.*?)^```", (ROOT / "docs/clusters.md").read_text(), re.DOTALL | re.MULTILINE
    )
    (script,) = (block for block in blocks if f"\n# {name}\n" in block)
    return script


class Slurm:
    def __init__(self, folder):
        self.folder, self._daemons = folder, {}
        host = socket.gethostname().partition(".")[0]
        config = _CONFIG.format(host=host, user=getpass.getuser(), folder=folder, ports=free_ports(3))
        (folder / "slurm.conf").write_text(config)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-3]\n")
        for gpu in range(4):
            (folder / f"gpu{gpu}").touch()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(64))

    @property
    def variables(self):
        """Without SLURM_CONF, the clients would ask DNS for a controller."""
        own = {
            name: value for name, value in os.environ.items() if not name.startswith(("SLURM_", "SBATCH_"))
        }
        loopback = {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
        return own | loopback | {"SLURM_CONF": str(self.folder / "slurm.conf"), "PATH": PATH}

    def __enter__(self):
        files = {
            "socket": "munge.sock",
            "key-file": "munge.key",
            "pid-file": "munge.pid",
            "seed-file": "seed",
        }
        try:
            options = (f"--{option}={self.folder / name}" for option, name in files.items())
            self._start("munge", "munged", "--force", "--foreground", *options)
            wait_for((self.folder / "munge.sock").exists, 30)
            self._start("controller", "slurmctld", "-D")
            for node in NODES:
                self.start_node(node)
        except BaseException:
            self._stop_daemons()
            raise
        return self

    def __exit__(self, *error):
        try:
            self.cancel_all()
        finally:
            self._stop_daemons()

    def start_node(self, node):
        self._start(node, "slurmd", "-D", "-N", node)

        def is_ready():
            self.call("scontrol", "update", f"nodename={node}", "state=resume", check=False)
            return self.call("sinfo", "-h", "-n", node, "-o", "%T", check=False) in (
                "idle",
                "mixed",
                "allocated",
            )

        wait_for(is_ready, 120)

    def lose_node(self, node):
        """As in a power cut: its daemon and its jobs' processes end without a word."""
        self._daemons[node].kill()
        self._daemons[node].wait()
        for process in self.processes(node):
            with suppress(ProcessLookupError):
                os.kill(process, signal.SIGKILL)
        self.call("scontrol", "update", f"nodename={node}", "state=down", "reason=lost")

    def processes(self, node=None):
        """The ids of all that this cluster's jobs have started, on one node or on any."""
        marks = {
            f"SLURM_CONF={self.folder}/slurm.conf",
            f"SLURMD_NODENAME={node}" if node else "SLURM_CLUSTER_NAME=test",
        }
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if marks <= set(path.read_text(errors="replace").split("\0")):
                    found.append(int(path.parent.name))
        return found

    def call(self, *command, check=True, **options):
        return self.run(*command, check=check, **options).stdout.strip()

    def run(self, *command, variables=None, **options):
        environment = self.variables | (variables or {})
        return subprocess.run(
            list(map(str, command)),
            env=environment,
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=600,
            **options,
        )

    def submit(self, name, options, words, log, variables=None):
        """Queue a script of the manual, and return the job's id."""
        (script := self.folder / name).write_text(script_of_the_manual(name))
        return self.call(
            "sbatch", "--parsable", f"--output={log}", *options, script, *words, variables=variables
        )

    def job(self, job):
        return dict(re.findall(r"(\w+)=(\S*)", self.call("scontrol", "show", "job", job)))

    def is_idle(self):
        return not self.call("squeue", "-h")

    def cancel_all(self):
        if jobs := self.call("squeue", "-h", "-o", "%i").split():
            self.call("scancel", *jobs, check=False)
        wait_for(self.is_idle)

    def _start(self, name, *command):
        with (self.folder / f"{name}.log").open("a") as log:
            self._daemons[name] = subprocess.Popen(command, env=self.variables, stdout=log, stderr=log)

    def _stop_daemons(self):
        for daemon in self._daemons.values():
            daemon.kill()
            daemon.wait()
