"""One HTTP request to one host, over a kept connection. No redirect is followed, so the token goes nowhere else."""

import base64
import functools
import ipaddress
import os
import socket
import ssl
import threading
import time
import urllib.request
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from ._errors import Unavailable, refusal
from ._json import decode

# Many proxies close a connection that has been idle for five seconds.
_MAX_IDLE_SECONDS = 4.0
_MAX_CONNECT_SECONDS = 5.0

FilePath = str | os.PathLike[str]


class NotSent(Unavailable):
    """No connection was made, so the request had no effect."""


class Abort:
    """Lets another thread end a request that is blocked on its socket."""

    def __init__(self) -> None:
        self.event = threading.Event()
        self._lock = threading.Lock()
        self._socket: socket.socket | None = None

    def __call__(self) -> None:
        with self._lock, suppress(OSError):
            self.event.set()
            if self._socket is not None:
                # The method of a TLS socket would discard state that the blocked thread is using.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    @contextmanager
    def watching(self, sock: socket.socket) -> Iterator[None]:
        with self._lock:
            if self.event.is_set():
                raise ConnectionAbortedError("the request was given up")
            self._socket = sock
        try:
            yield
        finally:
            with self._lock:
                self._socket = None


class Host:
    """Threads may share a host, and so may the processes of a fork."""

    def __init__(self, url: str, token: str, trusted: ssl.SSLContext | None = None) -> None:
        self._trusted = trusted
        self.url = url.rstrip("/")
        self._parts = parts = urlsplit(self.url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc or parts.query:
            raise ValueError("write a host's address as http://127.0.0.1:7878, with no login or query")
        self._address = (parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
        self._headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {token}"} if token else {})}
        self._prefix = parts.path
        self._proxy = _proxy_for(parts)
        if self._proxy and parts.scheme == "http":
            self._prefix = self.url
            self._headers |= _proxy_login(self._proxy)
        self._idle: list[tuple[HTTPConnection, float, int]] = []
        weakref.finalize(self, _close_all, self._idle)

    def request(
        self,
        method: str,
        target: str,
        body: bytes | None,
        timeout: float,
        abort: Abort,
        *,
        reuse: bool = True,
        headers: Mapping[str, str] | None = None,
    ) -> Any:
        """Gives the reply's JSON, or raises an `ApiError`. `timeout` limits each silence of the host."""
        connection = (self._take_idle() if reuse else None) or self._connect(timeout)
        try:
            with abort.watching(connection.sock):
                if connection.sock.gettimeout() != timeout:
                    connection.sock.settimeout(timeout)
                # A host refuses a body that is too large by its length and hangs up, and its reply says why.
                with suppress(BrokenPipeError, ConnectionResetError):
                    connection.request(method, self._prefix + target, body, {**self._headers, **(headers or {})})
                with connection.getresponse() as response:
                    content = response.read()
        except BaseException as error:
            connection.close()
            if not isinstance(error, OSError | HTTPException):
                raise
            self.close()
            raise Unavailable(f"{self.url} gave no reply: {error or type(error).__name__}") from None
        is_success = 200 <= response.status < 300
        if is_success and not response.will_close and not abort.event.is_set():
            self._idle.append((connection, time.monotonic(), os.getpid()))
        else:
            connection.close()
        if not is_success:
            raise refusal(response.status, content)
        if content and not response.headers.get_content_type().endswith("json"):
            return content.decode(errors="replace")
        try:
            return decode(content) if content else None
        except ValueError:
            raise Unavailable(f"{self.url} gave a reply that is not valid JSON") from None

    def close(self) -> None:
        _close_all(self._idle)

    def _take_idle(self) -> HTTPConnection | None:
        with suppress(IndexError):
            while True:
                connection, since, owner = self._idle.pop()
                # Two processes on one connection would read each other's replies.
                if owner == os.getpid() and time.monotonic() - since < _MAX_IDLE_SECONDS:
                    return connection
                connection.close()
        return None

    def _connect(self, timeout: float) -> HTTPConnection:
        name, port = (self._proxy.hostname or "", self._proxy.port or 80) if self._proxy else self._address
        timeout = min(timeout, _MAX_CONNECT_SECONDS)
        connection: HTTPConnection
        if self._parts.scheme == "https":
            connection = HTTPSConnection(name, port, timeout=timeout, context=self._tls)
            if self._proxy:
                connection.set_tunnel(*self._address, headers=_proxy_login(self._proxy))
        else:
            connection = HTTPConnection(name, port, timeout=timeout)
        try:
            connection.connect()
        except (OSError, HTTPException) as error:
            connection.close()
            raise NotSent(f"cannot connect to {self.url}: {error}") from None
        return connection

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return self._trusted or ssl.create_default_context()


def hosts(url: str | Sequence[str], token: str | None, ca_file: FilePath | None) -> list[Host]:
    token = (os.environ.get("PENSTOCK_TOKEN", "") if token is None else token).strip()
    # The standard library's own refusal of such a header would quote the token.
    if not (token.isascii() and token.isprintable()):
        raise ValueError("the token has characters that a header cannot carry")
    if not url:
        raise ValueError("give the address of at least one host")
    ca_file = os.environ.get("PENSTOCK_CA_FILE") if ca_file is None else ca_file
    trusted = _trusting(ca_file) if ca_file else None
    return [Host(one, token, trusted) for one in ([url] if isinstance(url, str) else url)]


def _trusting(ca_file: FilePath) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ValueError(f"cannot read certificates in PEM form from {ca_file}: {error}") from None


def pause_after(failures: int) -> float:
    """The seconds to wait after this many failures in a row."""
    return min(0.025 * (1 << min(failures, 6)), 1.0)


def _close_all(idle: list[tuple[HTTPConnection, float, int]]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop()[0].close()


def _is_loopback(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return f".{name.rstrip('.')}".endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _proxy_for(url: SplitResult) -> SplitResult | None:
    proxy = None if _is_loopback(url.hostname or "") else urllib.request.getproxies().get(url.scheme)
    if not proxy or urllib.request.proxy_bypass(url.netloc):
        return None
    parts = urlsplit(proxy if "://" in proxy else f"http://{proxy}")
    if parts.scheme != "http":
        raise ValueError(f"only an http:// proxy is supported; change the proxy, or add {url.hostname} to NO_PROXY")
    return parts


def _proxy_login(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    login = unquote(f"{proxy.username}:{proxy.password or ''}")
    return {"Proxy-Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
