"""What the tests of the package and the protocol scenarios share."""

import http.client
import json
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

# Long enough for a loaded machine. No test that passes waits it out.
PATIENCE = 30


def eventually(check: Callable[[], Any], timeout: float = PATIENCE) -> Any:
    """Gives the first true value of `check`."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        assert time.monotonic() < deadline, f"the condition did not hold within {timeout} s"
        time.sleep(0.03)
    return value


def flow(name: str, *tasks: dict[str, Any], version: str = "1.0.0", **penstock: Any) -> str:
    """The text of the flow `test/NAME`."""
    document = {"dsl": "1.0.3", "namespace": "test", "name": name, "version": version}
    return json.dumps({"document": {**document, "metadata": {"penstock": penstock}}, "do": tasks})


def attempt_of(handle: Any) -> dict[str, Any]:
    """The state of the attempt that an instance awaits, which is empty if it awaits none."""
    return next((task["attempt"] for task in handle.state()["tasks"] if task.get("attempt")), {})


@dataclass
class Reply:
    status: int
    body: bytes = b""
    headers: tuple[tuple[str, str], ...] = (("Content-Type", "application/json"),)


@dataclass
class Request:
    method: str
    target: str
    headers: Message
    body: bytes
    upstream: str

    def forward(self) -> Reply:
        with closing(http.client.HTTPConnection(urlsplit(self.upstream).netloc, timeout=PATIENCE)) as connection:
            path = urlsplit(self.target)._replace(scheme="", netloc="").geturl()
            connection.request(self.method, path, self.body or None, dict(self.headers))
            response = connection.getresponse()
            return Reply(response.status, response.read())


class Proxy:
    """Stands between a client and a server on loopback. `rule` gives each request's reply, or `None` to hang up."""

    def __init__(
        self,
        upstream: str,
        rule: Callable[[Request], Reply | None] = Request.forward,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.requests: list[Request] = []
        requests = self.requests

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def handle(self) -> None:
                # Either side may hang up, or be killed.
                with suppress(OSError, http.client.HTTPException):
                    super().handle()

            def relay(self) -> None:
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                request = Request(self.command, self.path, self.headers, body, upstream)
                requests.append(request)
                reply = rule(request)
                if reply is None:
                    self.close_connection = True
                    return
                self.send_response_only(reply.status)
                for name, value in (*reply.headers, ("Content-Length", str(len(reply.body)))):
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(reply.body)

            do_GET = do_POST = do_PATCH = do_DELETE = relay

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()

    def __enter__(self) -> "Proxy":
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()


class DeadAddress:
    """Holds a port on which nothing listens, so that connections to it are refused."""

    def __enter__(self) -> str:
        self._socket = socket.socket()
        self._socket.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{self._socket.getsockname()[1]}"

    def __exit__(self, *_: object) -> None:
        self._socket.close()
