"""A web server on loopback that misbehaves when told to, and a relay: a proxy, or a front for another server."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        server = self.server
        server.requests.append((self.command, self.path))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if status := server.refuse(self):
            self.reply(status, {}, server.refusal)
        else:
            server.answer(self)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_GET

    def reply(self, status, headers, body):
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body), "Connection": "close"} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = True
        if self.command != "HEAD":
            self.server.send(self.wfile, body)


class _Server(ThreadingHTTPServer):
    """`refuse` gives a status for a request that is to fail, and `send` writes a body."""

    refusal = b""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.requests = f"http://127.0.0.1:{self.server_port}", []
        self.refuse = lambda request: None
        self.send = lambda stream, body: stream.write(body)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        """Clients hang up once they have the headers."""


class WebServer(_Server):
    """`files` has the content at each path, with or without its query, and `headers` go with each."""

    def __init__(self):
        super().__init__()
        self.files, self.headers = {}, {}

    def answer(self, request):
        content = self.files.get(request.path, self.files.get(urlsplit(request.path).path))
        request.reply(*((404, {}, b"") if content is None else (200, self.headers, content)))


class Relay(_Server):
    """Passes every request on to one port of loopback, whatever host it names."""

    def __init__(self, port):
        super().__init__()
        self.port = port

    def answer(self, request):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        path = request.path if request.path.startswith("/") else urlsplit(request.path).path
        connection.request(request.command, path, request.body or None, dict(request.headers))
        response = connection.getresponse()
        headers = {name: value for name, value in response.getheaders() if name != "Transfer-Encoding"}
        request.reply(response.status, headers, response.read())
        connection.close()


class Bucket(_Server):
    """The S3 bucket `data`, to read. Unlike SeaweedFS, it can have any ETag, and an object with a folder's name."""

    def __init__(self):
        super().__init__()
        self.objects, self.etag, self.second = {}, "0" * 32 + "-1", 0

    def answer(self, request):
        url = urlsplit(request.path)
        key, query = unquote(url.path).removeprefix("/data").removeprefix("/"), dict(parse_qsl(url.query))
        if "list-type" in query:
            request.reply(200, {}, self._listing(query.get("prefix", ""), "delimiter" in query).encode())
        elif key in self.objects:
            modified = f"Mon, 01 Jan 2024 00:00:{self.second:02} GMT"
            request.reply(200, {"ETag": f'"{self.etag}"', "Last-Modified": modified}, self.objects[key])
        else:
            request.reply(404, {}, b"<Error><Code>NoSuchKey</Code></Error>")

    def _listing(self, prefix, by_folder):
        entries = {}
        for key in sorted(key for key in self.objects if key.startswith(prefix)):
            if by_folder and (slash := key.find("/", len(prefix))) >= 0:
                entries[key[: slash + 1]] = f"<CommonPrefixes><Prefix>{key[: slash + 1]}</Prefix></CommonPrefixes>"
            else:
                entries[key] = (
                    f'<Contents><Key>{key}</Key><Size>{len(self.objects[key])}</Size><ETag>"{self.etag}"</ETag>'
                    f"<LastModified>2024-01-01T00:00:{self.second:02}.250Z</LastModified></Contents>"
                )
        return f"<ListBucketResult><KeyCount>{len(entries)}</KeyCount>{''.join(entries.values())}</ListBucketResult>"
