"""As much of the Hub's HTTP interface as an upload needs, on loopback."""

import base64
import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

REPO, TOKEN = "someone/energy", "hf_" + "t" * 30

LIMITED = {"RateLimit": '"api";r=0;t=1'}


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.private, self.history, self.blobs, self.writes = None, [], {}, []
        # (part of a path, what to do), each used once: a status, "drop", "hang", or a function.
        self.faults = []
        self.closing = threading.Event()

    @property
    def files(self):
        return self.history[-1]

    @property
    def sha(self):
        return f"{len(self.history):040x}"


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, body, status=200, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def serve(self):
        hub, path = self.server, unquote(urlsplit(self.path).path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        fault = next((entry for entry in hub.faults if entry[0] in path), None)
        if fault:
            hub.faults.remove(fault)
            fault = fault[1]
        if callable(fault):
            fault()
        if self.command in ("POST", "PUT"):
            hub.writes.append(path)
        if fault == "hang":
            hub.closing.wait(30)
        elif isinstance(fault, int):
            self.reply(b"<html>Sorry</html>", fault, **LIMITED if fault == 429 else {})
        elif self.command != "PUT" and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            self.reply({"error": "Invalid credentials"}, 401)
        elif fault != "drop":
            answer, status, headers = self.route(hub, path, body)
            if fault != "drop the answer":
                self.reply(answer, status, **headers)

    do_GET = do_HEAD = do_POST = do_PUT = serve

    def route(self, hub, path, body):
        if path == "/api/repos/create":
            request = json.loads(body)
            hub.private = request.get("private") or request.get("visibility") == "private"
            hub.history.append({".gitattributes": b""})
            return {"url": f"{hub.url}/datasets/{REPO}"}, 200, {}
        if not hub.history:
            return {"error": "Repository not found"}, 404, {"X_Error_Code": "RepoNotFound"}
        if path == f"/api/datasets/{REPO}":
            siblings = [{"rfilename": name} for name in hub.files]
            return (
                {"id": REPO, "sha": hub.sha, "private": hub.private, "siblings": siblings},
                200,
                {},
            )
        if "/resolve/" in path:
            sha, _, name = path.partition("/resolve/")[2].partition("/")
            data = hub.history[int(sha, 16) - 1][name]
            return data, 200, {"ETag": hashlib.sha256(data).hexdigest(), "X_Repo_Commit": sha}
        if "/preupload/" in path:
            names = [file["path"] for file in json.loads(body)["files"]]
            modes = {n: "lfs" if n.endswith((".parquet", ".png")) else "regular" for n in names}
            return (
                {
                    "files": [
                        {"path": n, "uploadMode": m, "shouldIgnore": False}
                        for n, m in modes.items()
                    ]
                },
                200,
                {},
            )
        if path.endswith("/objects/batch"):
            objects = [
                item | {"actions": {"upload": {"href": f"{hub.url}/lfs/{item['oid']}"}}}
                for item in json.loads(body)["objects"]
            ]
            return {"objects": objects}, 200, {}
        if path.startswith("/lfs/"):
            hub.blobs[hashlib.sha256(body).hexdigest()] = body
        if "/commit/" in path:
            return self.commit(hub, [json.loads(line) for line in body.splitlines()])
        return {}, 200, {}

    def commit(self, hub, lines):
        if lines[0]["value"]["parentCommit"] != hub.sha:
            return {"error": "A commit has happened since"}, 412, {}
        files = dict(hub.files)
        for line in lines[1:]:
            value = line["value"]
            if line["key"] == "deletedFile":
                del files[value["path"]]
            elif line["key"] == "lfsFile":
                files[value["path"]] = hub.blobs[value["oid"]]
            else:
                files[value["path"]] = base64.b64decode(value["content"])
        hub.history.append(files)
        return (
            {"commitUrl": f"{hub.url}/datasets/{REPO}/commit/{hub.sha}", "commitOid": hub.sha},
            200,
            {},
        )
