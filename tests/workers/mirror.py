"""A download site on loopback that can misbehave."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.jobs import DEADLINE

from workers import cifar


class Mirror(ThreadingHTTPServer):
    def __init__(self, body, name=cifar.ARCHIVE):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/files"
        self.body = body
        self.name = name
        self.others = {}  # more files by name, which are served well
        self.offsets = []  # where each request for the archive asked to start
        self.honours_ranges = True
        self.announced_size = None
        self.statuses = []  # errors to answer with first
        self.cut_at = None  # the next answer ends at this byte
        self.hold_at = None  # the next answer pauses at this byte, until `release` is set
        self.release = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()
        return self

    def __exit__(self, *_):
        self.release.set()
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        mirror = self.server
        if other := mirror.others.get(self.path.removeprefix("/files/")):
            self.answer(200, {"Content-Length": len(other)})
            return self.wfile.write(other)
        if self.path == f"/moved/{mirror.name}":
            return self.answer(302, {"Location": f"/files/{mirror.name}"})
        if self.path != f"/files/{mirror.name}":
            return self.answer(404)

        offset = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        mirror.offsets.append(offset)
        size = mirror.announced_size or len(mirror.body)
        if mirror.statuses:
            return self.answer(mirror.statuses.pop(0))
        if offset == 0 or not mirror.honours_ranges:
            self.answer(200, {"Content-Length": size})
            return self.send_body(0)
        if offset >= size:
            return self.answer(416, {"Content-Range": f"bytes */{size}"})
        part = f"bytes {offset}-{size - 1}/{size}"
        self.answer(206, {"Content-Length": size - offset, "Content-Range": part})
        return self.send_body(offset)

    def answer(self, status, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": 0} | (headers or {})).items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_body(self, offset):
        mirror = self.server
        cut_at, hold_at = mirror.cut_at, mirror.hold_at
        mirror.cut_at = mirror.hold_at = None
        with contextlib.suppress(ConnectionError):
            if hold_at:
                self.wfile.write(mirror.body[offset:hold_at])
                mirror.release.wait(DEADLINE)
            self.wfile.write(mirror.body[hold_at or offset : cut_at])
