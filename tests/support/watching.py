"""For the tests of what a job tells: its status, and a server for its webhooks."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.jobs import DEADLINE, wait_until


def ask(dslaunch, *args, **options):
    result = dslaunch.run(*args, "--json", **options)
    assert result.code == 0, result.stderr
    return json.loads(result.stdout)


def detach(dslaunch, *args, **options):
    result = dslaunch.start("--detach", *args, **options).wait()
    assert result.code == 0, result.stderr
    return result.stdout.strip()


def status_when(dslaunch, job, condition, **options):
    """The job's first status whose progress meets the condition."""

    def look():
        status = ask(dslaunch, "status", job, **options)
        assert status["state"] == "running", dslaunch.run("logs", job, **options)
        return status["progress"] and condition(status["progress"]) and status

    return wait_until(look, "the job has made that progress")


@contextlib.contextmanager
def webhook(status=200, tls=None, answers=None):
    """Yields a URL on loopback, and the list of what has been posted to it. It holds its
    answers back until the event `answers` is set."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.headers["Content-Type"] == "application/json"
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            posts.append(body | {"path": self.path})
            if answers:
                answers.wait(DEADLINE)
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}", posts
        finally:
            server.shutdown()
