"""Time `report` on 1,000 trials, and the wait that a slow or dead W&B server adds to `fit`."""

import argparse
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from subprocess import PIPE

import psutil

from lit_crdp.runs import RunFolder, read_json
from tests import tiny
from tests.report.folders import make_run, make_sweep
from tests.report.wandb_server import Server

MOST_SECONDS, MOST_MEGABYTES, MOST_WAIT = 10, 10, 30
SLOW_LINK = 10_000  # bytes a second


def seconds_of(arguments):
    """From the start of a new process to its end."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "lit_crdp", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, cwd=tiny.ROOT)
    return time.perf_counter() - started


def reports(scratch):
    folders = {
        "one run": make_run(scratch / "run", epochs=100),
        "1,000 trials": make_sweep(scratch / "sweep", 1000),
    }
    for name, folder in folders.items():
        seconds, megabytes = seconds_of(["report", folder.path]), folder.report_path.stat().st_size / 1e6
        print(f"Report on {name}: {seconds:.1f} s, {megabytes:.2f} MB", flush=True)
        yield seconds < MOST_SECONDS and megabytes < MOST_MEGABYTES


def fit_beside(server, run_dir, mode="online", stop=None, as_slurm=False):
    """The seconds in which `fit` can wait for W&B: while its run starts, and after its report is written.

    With `stop`, it gets SIGTERM once that is set, and the seconds count from then.
    """
    environment = {
        "WANDB_MODE": mode,
        "WANDB_BASE_URL": server.url,
        "WANDB_API_KEY": "0" * 40,
        **{f"WANDB_{name}_DIR": str(run_dir.parent) for name in ("CONFIG", "CACHE", "DATA")},
    }
    changes = {"model__network": "MLP", "wandb__mode": mode, "wandb__upload_checkpoint": True}
    process = tiny.start(
        tiny.fit_arguments(run_dir, **changes), env=os.environ | environment, stdout=PIPE, stderr=PIPE
    )
    if stop and stop.wait(120):
        stopped = time.time()
        for one in (process, *psutil.Process(process.pid).children() * as_slurm):  # SLURM signals them all
            one.terminate()
    _, messages = process.communicate()
    ended = time.time()
    assert process.returncode == (143 if stop else 0), messages
    if stop:
        return ended - stopped
    written = {path.name: path.stat().st_mtime for path in run_dir.iterdir()}
    starting = written["inputs.json"] - written["config.yaml"]
    return starting + ended - written["report.html"]


def serving(state="up", **traits):
    server = Server()
    threading.Thread(target=server.serve_forever, daemon=True).start()
    server.become(state)
    vars(server).update(traits)
    return server


def at_the_checkpoint(server, event):
    """Over a slow link, `event` happens three seconds into the checkpoint's upload."""
    server.bytes_a_second = SLOW_LINK
    server.on_file = lambda name: name.endswith("best.ckpt") and threading.Timer(3, event).start()
    return server


def waits(scratch):
    plain = fit_beside(serving(), scratch / "plain", "disabled")
    print(f"W&B offline: {fit_beside(serving(), scratch / 'offline', 'offline') - plain:+.1f} s", flush=True)
    lost = at_the_checkpoint(serving(), lambda: lost.become("slow"))
    servers = {
        "up": serving(),
        "refusing": serving("down"),
        "silent": serving("slow"),
        "refusing in mid-run": serving(after_start="down"),
        "silent in mid-run": serving(after_start="slow"),
        "answering with errors in mid-run": serving(after_start="broken"),
        "taking no files": serving(after_start="stuck"),
        "silent in mid-upload": lost,
    }
    for name, server in servers.items():
        wait = fit_beside(server, scratch / name) - plain
        print(f"W&B {name}: {wait:+.1f} s", flush=True)
        yield wait < MOST_WAIT


def uploads(scratch):
    links = {f"{SLOW_LINK:,} bytes a second": {"bytes_a_second": SLOW_LINK}, "1 s a request": {"latency": 1}}
    for name, traits in links.items():
        server, folder = serving(**traits), RunFolder(scratch / name)
        seconds = fit_beside(server, folder.path)
        (run,) = server.runs.values()
        is_whole = server.committed("model") == [{"best.ckpt": folder.best_checkpoint.read_bytes()}]
        is_whole &= "logged" in read_json(folder.path / "wandb.json") and run.get("exit_code") == 0
        megabytes = sum(map(len, server.files.values())) / 1e6
        print(f"W&B at {name}: {megabytes:.2f} MB in {seconds:.1f} s, whole: {is_whole}", flush=True)
        yield is_whole
    for name, as_slurm in {"the command": False, "its whole job": True}.items():
        stop = threading.Event()
        server = at_the_checkpoint(serving(), stop.set)
        seconds = fit_beside(server, scratch / name, stop=stop, as_slurm=as_slurm)
        print(f"SIGTERM to {name} in a slow upload: it ends after {seconds:.1f} s", flush=True)
        yield seconds < MOST_WAIT


if __name__ == "__main__":
    parts = {"reports": reports, "waits": waits, "uploads": uploads}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    with tempfile.TemporaryDirectory() as scratch:
        within_limits = [met for name in parser.parse_args().parts for met in parts[name](Path(scratch))]
    sys.exit(0 if all(within_limits) else "A figure is past its limit.")
