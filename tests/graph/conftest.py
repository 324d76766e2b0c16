import http.server
import threading
from http import HTTPStatus

import pytest


class FileServer(http.server.HTTPServer):
    """Serves `files` by name, on loopback.

    Attributes:
        cuts: Each response is cut off after the next of these counts of bytes. None leaves one whole.
        framing: How a response marks its end: `length`, `chunks` or `nothing`.
        tag: The ETag of every file.
        starts: The byte at which each response has started.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), FileHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.cuts = []
        self.framing = "length"
        self.serves_ranges = True
        self.tag = '"1"'
        self.starts = []


class FileHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        content = server.files[self.path.lstrip("/")]
        resumes = server.serves_ranges and self.headers.get("If-Range") == server.tag
        start = int(self.headers["Range"].removeprefix("bytes=").removesuffix("-")) if resumes else 0
        server.starts.append(start)
        if start >= len(content):
            self.send_error(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE)
            return
        self.send_response(HTTPStatus.PARTIAL_CONTENT if resumes else HTTPStatus.OK)
        self.send_header("ETag", server.tag)
        if resumes:
            self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
        self.send_body(content[start:], cut=server.cuts.pop(0) if server.cuts else None)

    def send_body(self, body, cut):
        sent = body[:cut]
        if self.server.framing == "length":
            self.send_header("Content-Length", len(body))
        elif self.server.framing == "chunks":
            self.send_header("Transfer-Encoding", "chunked")
            chunk = b"%x\r\n%b\r\n" % (len(sent), sent) if sent else b""
            end_mark = b"0\r\n\r\n" if cut is None else b""
            sent = chunk + end_mark
        self.end_headers()
        self.wfile.write(sent)

    def log_message(self, *_):
        pass


@pytest.fixture
def file_server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with FileServer() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
