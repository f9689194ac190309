"""An HTTP server on loopback that serves files from a dict, as a web server or as the Hub does."""

import hashlib
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class FileServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files = {}
        self.headers = {}
        self.etags = True
        self.faults = []
        """What the next requests get in place of a file: an HTTP status, or "cut" for half of the body."""
        self.fault_headers = {}
        self.trickles = None
        """What a GET sends a byte at a time until the server stops: its "headers" or its "body"."""
        self.stopped = threading.Event()
        self.requests = []

    def stop(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that already has the file hangs up early."""


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append((self.command, self.path, self.headers))
        fault = server.faults.pop(0) if server.faults else None
        content = server.files.get(unquote(urlsplit(self.path).path))
        if isinstance(fault, int) or content is None:
            self.send_response(fault or 404)
            self._end_headers({"Content-Length": 0, **server.fault_headers})
            return
        if self.command == "GET" and server.trickles:
            start = b"X-Slow: " if server.trickles == "headers" else b"Content-Length: 999999\r\n\r\n"
            self.wfile.write(b"HTTP/1.1 200 OK\r\n" + start)
            while not server.stopped.wait(0.02):
                self.wfile.write(b"x")
            return
        self.send_response(200)
        etag = {"ETag": f'"{hashlib.sha256(content).hexdigest()}"'} if server.etags else {}
        self._end_headers({"Content-Length": len(content), **etag, **server.headers})
        if self.command == "GET":
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)

    do_HEAD = do_GET

    def _end_headers(self, headers):
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def log_message(self, *arguments):
        """Keep quiet."""


@contextmanager
def file_server():
    server = FileServer()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield server
    finally:
        server.stop()
