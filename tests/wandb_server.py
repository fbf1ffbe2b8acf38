"""A stand-in for W&B's server on loopback, which the real SDK talks to. It can drop, stall and refuse."""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """`fault(kind, body)` returns None, "drop", "stall" or an HTTP status. `kind` is an operation, or "stream"."""

    daemon_threads = True
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.deleted, self.requests, self.strays = {}, set(), [], []
        self.sweep, self.trials = None, []
        self.fault = lambda kind, body: None
        self.stopped, self.changed = threading.Event(), threading.Condition()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def environment(self, home):
        """It is also the proxy, so a request for any other host ends here, in `strays`."""
        return {
            "WANDB_BASE_URL": self.url,
            "WANDB_API_KEY": "0" * 40,
            "WANDB_ERROR_REPORTING": "false",
            "WANDB__DISABLE_STATS": "true",
            "WANDB__DISABLE_MACHINE_INFO": "true",
            "WANDB__STATS_COREWEAVE_METADATA_BASE_URL": self.url,
            "NETRC": str(home / "netrc"),
            **{f"WANDB_{kind}_DIR": str(home / kind.lower()) for kind in ("CONFIG", "CACHE", "DATA")},
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), self.url),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost"),
        }

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """A client that has given up is no error."""

    def steps(self):
        return [[row["_step"] for row in run["history"]] for run in self.runs.values()]

    def stream(self, run, body):
        """Lines are placed by their offset, so a request that is repeated adds nothing."""
        for name, part in body.get("files", {}).items():
            lines = list(map(json.loads, part["content"]))
            if name == "wandb-history.jsonl":
                assert part["offset"] <= len(run["history"])
                run["history"][part["offset"] : part["offset"] + len(lines)] = lines
                run["arrivals"] += len(lines)
            elif name == "wandb-summary.json":
                run["summary"] = lines[-1]
        if body.get("complete"):
            run["exitcode"] = body["exitcode"]
        return {"exitcode": None, "limits": {}}

    def answer(self, operation, given):
        run = self.runs.get(given.get("name"))
        match operation:
            case "UpsertBucket":
                name = given.get("name") or given["id"]
                run = self.runs.setdefault(name, {"history": [], "summary": {}, "arrivals": 0})
                run |= {key: value for key, value in given.items() if value is not None}
                project = {"id": "p", "name": run["project"], "entity": {"id": "e", "name": run.get("entity") or "me"}}
                bucket = {"id": name, "name": name, "displayName": run.get("displayName"), "project": project}
                return {"upsertBucket": {"bucket": bucket | {"historyLineCount": len(run["history"])}}}
            case "RunResumeStatus":
                bucket = run and {
                    "id": given["name"],
                    "name": given["name"],
                    "config": run.get("config", "{}"),
                    "summaryMetrics": json.dumps(run["summary"]),
                    "historyLineCount": len(run["history"]),
                    "historyTail": json.dumps([json.dumps(row) for row in run["history"][-1:]]),
                    "eventsLineCount": 0,
                    "eventsTail": "[]",
                    "logLineCount": 0,
                    "tags": run.get("tags", []),
                    "wandbConfig": '{"t": 1}',
                }
                return {"model": {"id": "p", "name": given.get("project"), "bucket": bucket}}
            case "CreateRunFiles":
                files = [{"name": name, "uploadUrl": f"{self.url}/upload/{name}"} for name in given["files"]]
                return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
            case "ArtifactType":  # Every artifact is said to be there already.
                return {"project": None}
            case "CreateArtifact":
                artifact = {"id": "a", "state": "COMMITTED", "artifactSequence": {"latestArtifact": None}}
                return {"createArtifact": {"artifact": artifact}}
            case "SweepWithRuns":
                return {"project": {"sweep": {"config": self.sweep, "runs": {"edges": []}}}}
            case "CreateAgent":
                return {"createAgent": {"agent": {"id": "agent"}}}
            case "Heartbeat":
                commands = [] if json.loads(given["runState"]) or not self.trials else [self.trials.pop(0)]
                return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        viewer = {"id": "u", "entity": "me", "username": "me", "flags": "{}", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_CONNECT(self):
        self.server.strays.append(self.path)
        self._reply(403, {})

    do_GET = do_CONNECT

    def do_PUT(self):
        self._body()
        self._reply(200, {})

    def do_POST(self):
        if not self.path.startswith("/"):
            return self.do_CONNECT()
        server, body = self.server, json.loads(self._body())
        streamed = re.fullmatch(r"/files/.*/(.+)/file_stream", self.path)
        kind = "stream" if streamed else re.search(r"(?:query|mutation)\s+(\w*)", body["query"])[1]
        given = body.get("variables") or {}
        server.requests.append(kind)
        fault = server.fault(kind, body)
        if fault == "stall":
            server.stopped.wait()
        if fault in ("drop", "stall"):
            return None
        if fault:
            return self._reply(fault, {"errors": [{"message": "refused"}]})
        if kind == "UpsertBucket" and given.get("name") in server.deleted:
            message = f"run {given['name']} was previously created and deleted; try a new run name"
            return self._reply(410, {"errors": [{"message": message}]})
        with server.changed:
            reply = server.stream(server.runs[streamed[1]], body) if streamed else {"data": server.answer(kind, given)}
            server.changed.notify_all()
        return self._reply(200, reply)

    def _body(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(content) if self.headers.get("Content-Encoding") == "gzip" else content

    def _reply(self, status, content):
        data = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
