"""A server on loopback that plays a chat's webhook, a heartbeat monitor and a download that never ends."""

import json
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Webhook(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        address = f"127.0.0.1:{self.server_port}"
        self.url = f"json://{address}/hooks/s3cr3t-t0ken"
        self.heartbeat_url = f"http://{address}/ping/s3cr3t-t0ken"
        self.trickle_url = f"http://{address}/model.onnx"
        self.status = 200
        self.delay_seconds = 0
        self.messages = []
        self.pings = 0
        self.trickling = threading.Event()


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.messages.append(message)
        time.sleep(self.server.delay_seconds)
        self.send_response(self.server.status)
        self.end_headers()

    def do_GET(self):
        if self.path.startswith("/ping/"):
            self.server.pings += 1
            self.send_response(self.server.status)
            self.end_headers()
            return
        self.do_HEAD()
        self.server.trickling.set()
        with suppress(OSError):
            while True:
                # Just too fast to count as stalled.
                self.wfile.write(bytes(8192))
                time.sleep(0.1)

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", "500000000")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
