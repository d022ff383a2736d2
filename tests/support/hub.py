"""A server on loopback that speaks the Hugging Face hub's protocol for one dataset, and counts what it sends."""

import hashlib
import json
import re
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

REPOSITORY = "mill/corpus"
PAGE = 25


class Hub(ThreadingHTTPServer):
    """`files` maps paths to bytes. `sent` counts each file's bytes that were downloaded.

    `calls` lists those of the API. `refuse` gives the status and the headers for a request that is to fail. Files are
    served only at the commit.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.sent, self.url = {}, Counter(), f"http://127.0.0.1:{self.server_port}"
        self.calls, self.refuse = [], lambda path: None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def commit(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()

    def entries(self):
        """As the hub lists them. It keeps Parquet files in Xet storage, behind a pointer in git."""
        for folder in sorted({path[: slash.start()] for path in self.files for slash in re.finditer("/", path)}):
            yield {"type": "directory", "oid": "0" * 40, "size": 0, "path": folder}
        for path, content in self.files.items():
            entry = {"type": "file", "oid": hashlib.sha1(content).hexdigest(), "size": len(content), "path": path}
            large = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
            yield entry | ({"lfs": large, "xetHash": large["oid"][::-1]} if path.endswith(".parquet") else {})


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        path = unquote(url.path)
        commit = self.server.commit
        self.server.calls += [path] * path.startswith("/api/")
        if refusal := self.server.refuse(path):
            self.answer(b"", *refusal)
        elif re.fullmatch(f"/api/datasets/{REPOSITORY}(/revision/(main|v1|refs/pr/3))?", path):
            self.answer(json.dumps({"id": REPOSITORY, "sha": commit}).encode())
        elif tree := re.fullmatch(f"/api/datasets/{REPOSITORY}/tree/{commit}/?(.*)", path):
            below = ".+" if parse_qs(url.query).get("recursive", [""])[0].lower() == "true" else "[^/]+"
            pattern = re.escape(tree[1] and f"{tree[1]}/") + below
            found = [entry for entry in self.server.entries() if re.fullmatch(pattern, entry["path"])]
            page = int(parse_qs(url.query).get("cursor", [0])[0])
            onward = f'<{self.server.url}{self.path.partition("&cursor")[0]}&cursor={page + PAGE}>; rel="next"'
            links = {"Link": onward} if found[page + PAGE :] else {}
            self.answer(json.dumps(found[page : page + PAGE]).encode(), 200, links) if found else self.refuse(
                "EntryNotFound"
            )
        elif file := re.fullmatch(f"/datasets/{REPOSITORY}/resolve/{commit}/(.*)", path):
            content, span = self.server.files[file[1]], re.findall(r"\d+", self.headers.get("Range", ""))
            content = content[int(span[0]) : int(span[1]) + 1] if span else content
            self.server.sent[file[1]] += len(content)
            self.answer(content, 206 if span else 200)
        else:
            self.refuse("RepoNotFound")

    def do_POST(self):
        self.server.calls.append(self.path)
        wanted = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
        self.answer(json.dumps([entry for entry in self.server.entries() if entry["path"] in wanted]).encode())

    def refuse(self, code):
        self.answer(b'{"error": "not found"}', 404, {"X-Error-Code": code})

    def answer(self, body, status=200, headers=()):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
