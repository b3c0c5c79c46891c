"""Carries out the protocol, on threads that run no user's code, so that the lease is kept while that code blocks."""

import logging
import math
import os
import re
import secrets
import socket
import threading
import time
import typing
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from ._errors import ApiError, Conflict, Invalid, Unauthorized, Unavailable
from ._http import Abort, Host
from ._journal import Entry
from ._protocol import Protocol, Request

_log = logging.getLogger("penstock.runner")

# For the held request, the one that overtakes it, and the next one if the first reply is slow.
_SENDERS = 3
# How long functions have to stop when the drain's time is up, and then the engine to take the last reports.
_STOP_SECONDS = 1.0
_LEAVE_SECONDS = 3.0


class Work(typing.Protocol):
    """What runs the attempts. The exchange calls these methods under its lock, so they must not block."""

    def start(self, attempt: Mapping[str, Any]) -> None: ...
    def receive(self, token: str, entries: Sequence[Mapping[str, Any]], length: int, must_yield: bool) -> None: ...
    def cancel(self, token: str) -> None: ...
    def drain(self) -> None: ...
    def close(self) -> None: ...


class Exchange:
    """One life of a runner, under one id."""

    def __init__(
        self, hosts: Sequence[Host], pool: str, functions: Sequence[str], slots: int, flows: Sequence[object] = ()
    ) -> None:
        name = re.sub(r"[^A-Za-z0-9._-]", "-", socket.gethostname())[:64]
        self.id = f"{name}-{os.getpid()}-{secrets.token_hex(4)}"
        self.ended: Future[None] = Future()
        self.ended.set_running_or_notify_cancel()
        self._hosts, self._current, self._pool = hosts, 0, pool
        self._protocol = Protocol(pool, functions, slots, flows)
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)
        self._aborts: dict[int, Abort] = {}
        self._drain_deadline = math.inf
        self._is_closed = False
        self._error: BaseException | None = None

    def start(self, work: Work) -> None:
        self._work = work
        for target in [self._supervise, *[self._send_requests] * _SENDERS]:
            threading.Thread(target=target, name="penstock-exchange", daemon=True).start()

    @property
    def is_draining(self) -> bool:
        return self._protocol.is_draining

    def drain(self, timeout: float) -> None:
        """Takes no more attempts, and leaves once the functions have ended. A later call can shorten the time."""
        with self._changed:
            self._drain_deadline = min(self._drain_deadline, time.monotonic() + timeout)
            self._protocol.drain()
            self._work.drain()
            self._changed.notify_all()

    def progress(self, token: str, value: bytes) -> None:
        with self._changed:
            if self._protocol.set_progress(token, value):
                self._changed.notify_all()

    def follow(self, token: str, seen: int, length: int) -> None:
        with self._changed:
            self._protocol.follow(token, seen, length)

    def add_entry(self, token: str, entry: Entry) -> None:
        with self._changed:
            self._protocol.add_entry(token, entry)
            self._changed.notify_all()

    def finish(self, token: str, result: bytes | None) -> None:
        with self._changed:
            self._protocol.finish(token, result)
            self._changed.notify_all()

    def _wait(self, is_done: Callable[[], bool], deadline: Callable[[], float]) -> None:
        while not self._is_closed and not is_done() and (left := deadline() - time.monotonic()) > 0:
            self._changed.wait(min(left, threading.TIMEOUT_MAX))

    def _supervise(self) -> None:
        protocol = self._protocol
        with self._changed:
            self._wait(lambda: protocol.is_draining and protocol.is_idle, lambda: self._drain_deadline)
            given_back = protocol.give_back()
            for token in given_back:
                self._work.cancel(token)
            stop_by = time.monotonic() + _STOP_SECONDS
            self._wait(lambda: not protocol.running, lambda: stop_by)
            protocol.leave()
            self._changed.notify_all()
            leave_by, enough = time.monotonic() + _LEAVE_SECONDS, protocol.failures + len(self._hosts)
            self._wait(
                lambda: protocol.has_left or (protocol.is_idle and protocol.failures >= enough), lambda: leave_by
            )
            self._close()
            unreported = protocol.unreported
        self._work.close()
        for host in self._hosts:
            host.close()
        if given_back:
            _log.warning("cancelled %d unfinished calls, which other runners will take", len(given_back))
        if unreported:
            _log.warning("no host took the results of %d calls, which other runners will repeat", unreported)
        if self._error is None:
            _log.info("the runner %s has stopped", self.id)
            self.ended.set_result(None)
        else:
            _log.error("the runner %s has stopped: %s", self.id, self._error)
            self.ended.set_exception(self._error)

    def _close(self) -> None:
        self._is_closed = True
        self._abort_requests()
        self._changed.notify_all()

    def _abort_requests(self) -> None:
        while self._aborts:
            self._aborts.popitem()[1]()

    def _send_requests(self) -> None:
        try:
            while self._send_request():
                pass
        except BaseException as error:
            # A runner that lost a sender in silence could keep its lease and do nothing.
            with self._changed:
                self._error = self._error or error
                self._close()

    def _next_request_at(self) -> float:
        # The last request is about to go. One sent just before it could arrive after it, and list the runner again.
        is_about_to_leave = self._protocol.is_draining and self._protocol.is_idle and not self._protocol.is_leaving
        return math.inf if is_about_to_leave else self._protocol.next_request_at()

    def _send_request(self) -> bool:
        with self._changed:
            self._wait(lambda: False, self._next_request_at)
            if self._is_closed:
                return False
            request, host = self._protocol.next_request(time.monotonic()), self._hosts[self._current]
            abort = self._aborts[request.sequence] = Abort()
            # The other senders' times are out of date.
            self._changed.notify_all()
        try:
            route = "flows" if request.is_registration else "sync"
            reply = host.request("POST", f"/v1/runners/{self.id}/{route}", request.body, request.timeout, abort)
            if not (reply is None if request.is_registration else isinstance(reply, dict) and "lease" in reply):
                raise Unavailable(f"{host.url} did not answer as Penstock does")
        except ApiError as error:
            self._take_error(request, host, error)
        else:
            self._take_reply(request, host, reply)
        return True

    def _take_reply(self, request: Request, host: Host, reply: Mapping[str, Any]) -> None:
        with self._changed:
            # The engine takes back the attempts of a request that was given up.
            if self._aborts.pop(request.sequence, None) is None:
                return
            if request.is_registration:
                self._protocol.take_registered(request)
                self._changed.notify_all()
                return
            is_new_connection = self._protocol.failures > 0 or not self._protocol.has_connected
            starts, stops = self._protocol.take_reply(request, reply)
            for attempt in starts:
                self._work.start(attempt)
            for token in stops:
                self._work.cancel(token)
            for news in reply.get("flows", ()):
                if (entries := self._protocol.take_entries(news)) is not None:
                    self._work.receive(news["token"], entries, news["length"], bool(news.get("yield")))
            self._changed.notify_all()
        # A user's log handler may be slow, so nothing is logged under the lock.
        if is_new_connection:
            _log.info("the runner %s serves the pool %s through %s", self.id, self._pool, host.url)
        for refused in reply.get("refused", ()):
            _log.warning("a result was refused: %s", refused["reason"].replace(refused["token"], "***"))

    def _take_error(self, request: Request, host: Host, error: ApiError) -> None:
        with self._changed:
            if self._aborts.pop(request.sequence, None) is None:
                return
            self._changed.notify_all()
            if error.status == 409 and request.sequence < self._protocol.sequence:
                self._protocol.take_overtaken(request)
                return
            # A 404 or a redirect means a wrong address at first, and later a proxy whose hosts are being replaced.
            is_wrong_address = not isinstance(error, Unavailable) and not self._protocol.has_connected
            if isinstance(error, Invalid | Unauthorized | Conflict) or is_wrong_address:
                detail = f"{host.url} refused this runner of the pool {self._pool}: {error}"
                raise type(error)(detail, error.status, error.problem) from None
            self._abort_requests()
            self._protocol.take_failure(time.monotonic())
            self._current = (self._current + 1) % len(self._hosts)
            failures = self._protocol.failures
        _log.log(logging.WARNING if failures <= len(self._hosts) else logging.DEBUG, "%s; trying again", error)
