"""Sends a client's request to one host after another, and repeats it only where that is safe."""

import logging
import math
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from ._errors import Unavailable
from ._http import Abort, FilePath, NotSent, hosts, pause_after
from ._json import OMITTED, encode, given, stated
from ._tracing import current_headers

SOURCE = "/python"

_log = logging.getLogger("penstock.client")

# An `AsyncClient` sets this, so that cancelling its coroutine ends the request in its thread.
current_abort: ContextVar[Abort | None] = ContextVar("penstock_abort", default=None)


class Api:
    def __init__(
        self, url: str | Sequence[str], token: str | None, ca_file: FilePath | None, timeout: float, retry_for: float
    ) -> None:
        self._hosts = hosts(url, token, ca_file)
        self._current = 0
        self._timeout = timeout
        self._retry_for = retry_for

    def call(
        self,
        method: str,
        path: str,
        body: object = OMITTED,
        query: Mapping[str, object] | None = None,
        *,
        idempotent: bool,
        reason: str | None = None,
        hold: float = 0.0,
        deadline: float = math.inf,
    ) -> Any:
        """`hold` is how long the host was asked to keep its reply. No try begins after `deadline`."""
        parameters = urlencode({name: as_text(value) for name, value in given(**query or {}).items()}, quote_via=quote)
        target = f"{path}?{parameters}" if parameters else path
        content = None if body is OMITTED else body if isinstance(body, bytes) else encode(body)
        headers = current_headers() | ({"Penstock-Reason": quote(reason, safe="")} if reason else {})
        abort, failures, give_up_at = current_abort.get() or Abort(), 0, math.inf
        while True:
            index = self._current
            timeout = min(self._timeout + hold, max(deadline - time.monotonic(), 0) + 2)
            try:
                # A kept connection may have been closed, and its failure would leave the request's effect in doubt.
                return self._hosts[index].request(
                    method, target, content, timeout, abort, reuse=idempotent, headers=headers
                )
            except Unavailable as error:
                # A 429 answers a caller who chose to fail rather than queue.
                if error.status == 429 or abort.event.is_set():
                    raise
                self._current = (index + 1) % len(self._hosts)
                if not idempotent and not isinstance(error, NotSent):
                    detail = f"{error}; the request was not repeated, since it may have taken effect"
                    raise Unavailable(detail, error.status, error.problem) from None
                failures += 1
                if failures == 1:
                    give_up_at = time.monotonic() + self._retry_for
                now = time.monotonic()
                if now >= deadline or (now >= give_up_at and failures >= len(self._hosts)):
                    raise
                if failures == len(self._hosts):
                    _log.warning("%s; trying again for up to %g s", error, self._retry_for)
                abort.event.wait(pause_after(failures))

    def pages(self, path: str, field: str, query: Mapping[str, object]) -> Iterator[Any]:
        cursor = None
        while True:
            page = self.call("GET", path, query={**query, "cursor": cursor}, idempotent=True)
            yield from page[field]
            cursor = page["next_cursor"]
            if cursor is None:
                return

    def post_event(
        self, path: str, type: str, data: object, id: str | None, source: str, attributes: Mapping[str, object] | None
    ) -> Any:
        event = cloud_event({**(attributes or {}), "type": type, "source": source, **given(id=id)})
        return self.call("POST", path, event | stated(data=data), idempotent=True)["events"][0]

    def close(self) -> None:
        for host in self._hosts:
            host.close()


def cloud_event(attributes: Mapping[str, object]) -> dict[str, object]:
    """The engine drops an event whose source and id it knows, so the id is chosen before the first try."""
    return {"specversion": "1.0", "source": SOURCE, "id": unique(None), **attributes}


def unique(name: str | None) -> str:
    return str(uuid.uuid4()) if name is None else name


def segment(text: str) -> str:
    """Escapes one segment of a path."""
    if text in ("", ".", ".."):
        raise ValueError(f"{text!r} is not an id or a token")
    return quote(text, safe="")


def as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return value.astimezone().isoformat() if isinstance(value, datetime) else str(value)
