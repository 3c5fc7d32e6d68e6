"""A stand-in for the W&B service on loopback, which remembers what it is sent."""

import gzip
import json
import re
import socket
import threading
import time
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import pytest

ENTITY = "team"


class Server(ThreadingHTTPServer):
    """`state` is up, down, slow (it never answers), broken (it answers with errors) or stuck (on files)."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.state = f"http://127.0.0.1:{self.server_port}", "up"
        self.after_start = "up"  # its state once a run has been created
        self.bytes_a_second, self.link = None, threading.Lock()  # all files share one link
        self.latency, self.on_file = 0, lambda name: None
        self.received, self.operations, self.closing = b"", [], threading.Event()
        self.runs = defaultdict(lambda: {"history": [], "summary": {}})
        self.reports, self.artifacts, self.files, self.deleted = {}, [], {}, set()

    def server_bind(self):
        # With loopback's large packets and buffers, megabytes would leave the client at once.
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1400)
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        super().server_bind()

    def become(self, state):
        self.state = state
        if state == "down":
            self.shutdown()
            self.server_close()

    def delete(self, run):
        self.deleted.add(run)
        del self.runs[run]

    def file(self, run, key):
        """The content of the table or image that a run's summary names."""
        return self.files[f"{run['name']}/{run['summary'][key]['path']}"]

    def committed(self, kind):
        """The files of each finished artifact of this type, by name."""
        return [
            {name: self.files[f"{artifact['id']}/{name}"] for name in artifact["files"]}
            for artifact in self.artifacts
            if artifact["artifactTypeName"] == kind and artifact["state"] == "COMMITTED"
        ]

    def answer(self, operation, given):
        self.operations.append(operation)
        project = {"id": "p", "name": "lit-crdp", "entityName": ENTITY, "entity": {"id": "e", "name": ENTITY}}
        if operation == "RunResumeStatus":
            return {"model": project | {"bucket": self._resumed(given["name"])}}
        if operation == "UpsertBucket":
            name = given.get("name") or given["id"]
            if name in self.deleted:
                raise _Conflict(f"run {name} was previously created and deleted; try a new run id")
            run = self.runs[name]
            run |= {key: value for key, value in given.items() if value is not None}
            project["name"] = run["project"]
            if self.after_start != "up":
                self.become(self.after_start)
            return {"upsertBucket": {"bucket": {"id": run["name"], "name": run["name"], "project": project}}}
        if operation == "CreateRunFiles":
            files = [self._place(given["run"], name) for name in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        if "Artifact" in operation and operation != "ArtifactType":
            return self._about_artifact(operation, given)
        if operation == "ArtifactType":
            return {"project": None}
        if operation == "upsertView":
            identifier = given["id"] or f"report{len(self.reports)}"
            self.reports[identifier] = given
            return {"upsertView": {"view": given | {"id": identifier, "project": project}}}
        viewer = {"id": "u", "entity": ENTITY, "username": "user", "flags": "{}", "teams": {"edges": []}}
        nothing = {
            "edges": [],
            "pageInfo": {"endCursor": None, "hasNextPage": False, "__typename": "PageInfo"},
        }
        created = {"project": project, "model": project, "inserted": True}
        return {"viewer": viewer, "serverInfo": {"features": []}, "models": nothing, "upsertModel": created}

    def _resumed(self, name):
        if not (run := self.runs.get(name)):
            return None
        lines = {"historyLineCount": len(run["history"]), "logLineCount": 0, "eventsLineCount": 0}
        return lines | {
            "id": name,
            "name": name,
            "displayName": run.get("displayName"),
            "config": run["config"],
            "summaryMetrics": json.dumps(run["summary"]),
            "historyTail": json.dumps(list(map(json.dumps, run["history"][-1:]))),
            "eventsTail": "[]",
            "wandbConfig": '{"t": {}}',
        }

    def _place(self, owner, name):
        return {
            "id": name,
            "name": name,
            "uploadUrl": f"{self.url}/{owner}/{quote(name)}",
            "uploadHeaders": [],
        }

    def _about_artifact(self, operation, given):
        if operation == "CreateArtifact":
            artifact = given["input"] | {"id": given["input"]["clientID"], "state": "PENDING", "files": []}
            self.artifacts.append(artifact)
            return {"createArtifact": {"artifact": artifact | {"artifactSequence": {"latestArtifact": None}}}}
        files = given.get("input", {}).get("artifactFiles", [given])
        identifier = files[0].get("artifactID") or given.get("artifactManifestID") or given["id"]
        artifact = next(one for one in reversed(self.artifacts) if one["id"] == identifier)
        if operation == "CreateArtifactFiles":
            artifact["files"] += [file["name"] for file in files]
            nodes = [
                self._place(identifier, file["name"]) | {"artifact": {"id": identifier}} for file in files
            ]
            return {"createArtifactFiles": {"files": {"edges": [{"node": node} for node in nodes]}}}
        if operation == "CommitArtifact":
            artifact["state"] = "COMMITTED"
            return {"commitArtifact": {"artifact": artifact}}
        if operation == "ArtifactByID":
            unset = ("description", "metadata", "historyStep", "commitHash", "updatedAt")
            details = dict.fromkeys(unset) | dict.fromkeys(("versionIndex", "size", "fileCount"), 0)
            details |= {"ttlDurationSeconds": -2, "ttlIsInherited": False, "tags": [], "aliases": []}
            details |= {"artifactType": {"name": artifact["artifactTypeName"]}, "createdAt": "2026-01-01"}
            sequence = {"name": artifact["artifactCollectionName"], "project": None}
            return {"artifact": artifact | details | {"artifactSequence": sequence}}
        manifest = {"artifactManifest": {"id": identifier, "file": self._place(identifier, "manifest")}}
        return {"createArtifactManifest": manifest, "updateArtifactManifest": manifest}

    def stream(self, run, message):
        files = message.get("files", {})
        if history := files.get("wandb-history.jsonl"):  # a client that does not resume overwrites
            first, rows = history["offset"], list(map(json.loads, history["content"]))
            run["history"][first : first + len(rows)] = rows
        if summary := files.get("wandb-summary.json"):
            run["summary"] = json.loads(summary["content"][-1])
        if message.get("complete"):
            run["exit_code"] = message["exitcode"]


class _Conflict(Exception):
    pass


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        server.received += body
        reply, is_up = {}, server.state in ("up", "stuck")
        if is_up and self.path == "/graphql":
            request = json.loads(body)
            operation = re.search(r"(?:query|mutation) (\w+)", request["query"])[1]
            try:
                reply = {"data": server.answer(operation, request.get("variables"))}
            except _Conflict as conflict:
                return self._reply(409, {"errors": [{"message": str(conflict)}]})
        elif is_up and self.path.endswith("/file_stream"):
            server.stream(server.runs[self.path.split("/")[-2]], json.loads(body))
        elif server.state == "slow":
            server.closing.wait()
        return self._reply(200 if is_up else 503, reply)

    def do_PUT(self):
        server, body, name = self.server, b"", unquote(self.path[1:])
        size = int(self.headers.get("Content-Length", 0))
        server.on_file(name)
        while len(body) < size:
            if server.state in ("slow", "stuck"):
                server.closing.wait()
            if not (part := self.rfile.read(min(size - len(body), 8192))):
                return
            body += part
            if server.bytes_a_second:
                with server.link:
                    time.sleep(len(part) / server.bytes_a_second)
        server.received += body
        if server.state == "up":
            server.files[name] = body
        self._reply(200 if server.state == "up" else 503, {})

    def _reply(self, status, reply):
        time.sleep(self.server.latency)
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def wandb_server(monkeypatch, tmp_path_factory):
    """A running stand-in, and a fresh client that is logged in to it and to nothing else."""
    import wandb

    from lit_crdp.experiment import tracking

    server, home = Server(), tmp_path_factory.mktemp("wandb")
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    wandb.teardown()
    for name in ("MODE", "DISABLED", "PROJECT", "ENTITY", "DIR"):
        monkeypatch.delenv(f"WANDB_{name}", raising=False)
    tracking._warn_once.cache_clear()
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setenv("NETRC", str(home / "netrc"))
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(home))
    yield server
    server.state = server.after_start = "up"
    server.closing.set()
    wandb.teardown()
    server.shutdown()
    server.server_close()
