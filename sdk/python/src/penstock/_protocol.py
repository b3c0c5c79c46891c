"""A runner's side of the protocol in `docs/runner-protocol.md`, whose numbered rules the comments name.

This is a pure state machine: it is handed the time, and has no thread or socket.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ._http import pause_after
from ._journal import Entry
from ._json import encode, given
from ._task import error_fields

DEFERRED = b'"deferred":true'
PAUSE = b'"pause":{}'
_PROGRESS_GAP_SECONDS = 0.25
# The slowest upload that is waited for.
_MIN_BYTES_PER_SECOND = 1_000_000
_REGISTRATION_SECONDS = 30.0


def output_result(output: object) -> bytes:
    """A result is a member of a JSON object. It is encoded before it gets here, so a bad value fails alone."""
    return b'"output":' + encode(output)


def error_result(error: Mapping[str, object]) -> bytes:
    return b'"error":' + encode(error)


def exception_result(error: BaseException, step: str | None = None) -> bytes:
    try:
        return error_result(error_fields(error) | given(step=step))
    except Exception:
        # A subclass of `Failure` can lack its fields, or hold anything in them.
        return error_result(given(title=type(error).__name__, detail="the error's fields cannot be read", step=step))


def saved_error_result(error: Mapping[str, object], step: str | None = None) -> bytes:
    """An error from the journal may have fields, such as `instance`, that the engine takes from no runner."""
    fields = {name: error.get(name) for name in ("type", "status", "title", "detail", "traceback")}
    return error_result(given(**fields, step=step))


def pause_result(seen: int) -> bytes:
    return b'"pause":{"seen":%d}' % seen


@dataclass
class _Held:
    is_running: bool = True
    is_cancelled: bool = False
    # The drain's time ran out. What the function then returns may be half done, so it is not reported.
    is_given_back: bool = False
    progress: bytes | None = None
    result: bytes | None = None
    # The rest is for a flow. `seen` is `None` for a function.
    seen: int | None = None
    saved: int = 0
    entries: list[Entry] = field(default_factory=list)


@dataclass
class Request:
    sequence: int
    is_last: bool
    is_registration: bool = False
    body: bytes = b""
    timeout: float = 0.0
    results: list[str] = field(default_factory=list)
    progress: dict[str, bytes] = field(default_factory=dict)
    # How many new entries it carries for each token.
    entries: dict[str, int] = field(default_factory=dict)

    @property
    def has_reports(self) -> bool:
        return bool(self.results or self.progress or self.entries)


class Protocol:
    def __init__(self, pool: str, functions: Sequence[str], slots: int, flows: Sequence[object] = ()) -> None:
        self._registration = encode({"pool": pool, "flows": flows}) if flows else None
        self._offer = {"pool": pool, "functions": list(functions), "slots": slots}
        self._slots = slots
        self._held: dict[str, _Held] = {}
        self._has_news = False
        self.is_leaving = False
        self._resume_at = self._progress_at = -math.inf
        # Each reply replaces these two.
        self._lease = 10.0
        self._max_request = 64 << 20
        self.under_way: dict[int, Request] = {}
        self.sequence = 0
        self.running = 0
        self.failures = 0
        self.has_connected = False
        self.is_draining = False
        self.has_left = False

    @property
    def is_idle(self) -> bool:
        """No function runs, and the engine has every result."""
        return not self._held

    @property
    def unreported(self) -> int:
        return sum(held.result is not None for held in self._held.values())

    def set_progress(self, token: str, value: bytes) -> bool:
        """Tells whether this may bring the next request forward."""
        held = self._held.get(token)
        if held is None or not held.is_running or held.is_cancelled or self.is_leaving:
            return False
        was_sent, held.progress = held.progress is None, value
        return was_sent

    def follow(self, token: str, seen: int, length: int) -> None:
        """The attempt is a flow's, and the runner has `seen` of the `length` entries in its journal."""
        self._held[token].seen = seen
        self._has_news = self._has_news or seen < length

    def add_entry(self, token: str, entry: Entry) -> None:
        if not self._held[token].is_cancelled:
            self._held[token].entries.append(entry)
            self._has_news = True

    def finish(self, token: str, result: bytes | None) -> None:
        """With no result, the attempt is given back (rule 5)."""
        held = self._held[token]
        held.is_running, held.result = False, None if held.is_given_back else result
        # Progress still matters to the runner that gets the attempt next, and to those who watch a deferred one.
        is_pause = held.result is not None and held.result.startswith(b'"pause"')
        if held.is_cancelled or (held.result not in (None, DEFERRED) and not is_pause):
            held.progress = None
        self.running -= 1
        self._has_news = True
        self._forget_if_done(token)

    def drain(self) -> None:
        self.is_draining = self._has_news = True

    def give_back(self) -> list[str]:
        """Gives the tokens of the functions that are to stop."""
        tokens = [token for token, held in self._held.items() if held.is_running]
        for token in tokens:
            self._held[token].is_given_back = True
        return tokens

    def leave(self) -> None:
        self.is_leaving = self._has_news = True
        # No host knows a runner that is still registering.
        self.has_left |= self._registration is not None

    def next_request_at(self) -> float:
        """When `next_request` is due, unless something happens first."""
        # Rule 3.
        if self.has_left or any(it.has_reports or it.is_last or it.is_registration for it in self.under_way.values()):
            return math.inf
        # Rules 1 and 2. A host answers the older requests when a newer one comes, so only the newest is held.
        if self._has_news or self.sequence not in self.under_way:
            return self._resume_at
        has_progress = any(held.progress is not None for held in self._held.values())
        return self._progress_at if has_progress else math.inf

    def next_request(self, now: float) -> Request:
        self.sequence += 1
        request = Request(self.sequence, is_last=False)
        self.under_way[self.sequence] = request
        if self._registration is not None:
            request.is_registration, request.body, request.timeout = True, self._registration, _REGISTRATION_SECONDS
            return request
        self._has_news = False
        # Rule 7. With every token listed, the head is as large as it can be.
        room = self._max_request - len(self._head(request)) - len(self._flows(request)) - 64
        left = self._take_entries(request, room)
        results = self._take_results(request, room, left)
        progress = self._take_progress(request, left - len(results), now)
        request.is_last = self.is_leaving and not request.has_reports
        head, flows = self._head(request)[:-1], self._flows(request)
        request.body = b'%b,"results":[%b],"progress":[%b]%b}' % (head, results, progress, flows)
        request.timeout = self._lease / 2 + len(request.body) / _MIN_BYTES_PER_SECOND
        return request

    def take_registered(self, request: Request) -> None:
        del self.under_way[request.sequence]
        self._registration = None

    def take_reply(self, request: Request, reply: Mapping[str, Any]) -> tuple[list[Mapping[str, Any]], list[str]]:
        """Gives the attempts to start, and the tokens of the functions to stop."""
        del self.under_way[request.sequence]
        self._lease, self._max_request = reply["lease"], reply["max_request"]
        self.failures, self.has_connected = 0, True
        self.has_left |= request.is_last
        # Rule 4.
        for token in request.results:
            del self._held[token]
        for token, count in request.entries.items():
            if (held := self._held.get(token)) is not None:
                held.saved += count
                del held.entries[:count]
                self._forget_if_done(token)
        # What did not fit in the request must not wait behind one that is held.
        if request.has_reports:
            self._has_news |= any(held.entries for held in self._held.values())
        for token, value in request.progress.items():
            if token in self._held and self._held[token].progress is value:
                self._held[token].progress = None
                self._forget_if_done(token)
        starts = [attempt for attempt in reply.get("attempts", ()) if attempt["token"] not in self._held]
        if starts and self.is_draining:
            starts, self._has_news = [], True
        for attempt in starts:
            self._held[attempt["token"]] = _Held()
        self.running += len(starts)
        lost = dict.fromkeys([*reply.get("cancels", ()), *(it["token"] for it in reply.get("refused", ()))])
        stops = [it for it in lost if it in self._held and not self._held[it].is_cancelled]
        for token in stops:
            self._held[token].is_cancelled = True
            self._held[token].entries.clear()
            self._forget_if_done(token)
        return starts, stops

    def take_entries(self, news: Mapping[str, Any]) -> Sequence[Mapping[str, Any]] | None:
        """Gives what is new in one of a reply's `flows`, or `None` if the function is past caring."""
        held = self._held.get(news["token"])
        # A pause names the `seen` at which it was decided, so that must not move afterwards.
        if held is None or held.seen is None or not held.is_running or held.is_cancelled:
            return None
        # The replies to two requests may overlap.
        known = held.seen - news["after"]
        entries: Sequence[Mapping[str, Any]] = news.get("entries", ())[known:] if known >= 0 else ()
        held.seen += len(entries)
        self._has_news = self._has_news or held.seen < news["length"]
        return entries

    def take_failure(self, now: float) -> None:
        """Gives up every request under way, since another that waited for the same host could outlast the lease."""
        self.under_way.clear()
        self.failures += 1
        # Rule 6.
        self._resume_at = now + min(pause_after(self.failures), self._lease / 10)

    def take_overtaken(self, request: Request) -> None:
        del self.under_way[request.sequence]

    def _forget_if_done(self, token: str) -> None:
        held = self._held[token]
        if not held.is_running and held.result is None and held.progress is None and not held.entries:
            del self._held[token]

    def _head(self, request: Request) -> bytes:
        reported = set(request.results)
        held = [] if request.is_last else [token for token in self._held if token not in reported]
        return encode(
            {
                **self._offer,
                "free": 0 if self.is_draining else max(self._slots - self.running, 0),
                "sequence": request.sequence,
                "awaiting": min(self.under_way),
                "held": held,
                "cancelled": [token for token in held if self._held[token].is_cancelled],
                # Until a host has told its lease, it might hold a request for longer than this runner waits.
                "wait": self.has_connected and not self.failures and not request.is_last,
                "leaving": request.is_last,
            }
        )

    def _flows(self, request: Request) -> bytes:
        items = [
            b'{"token":%b,"seen":%d,"saved":%d,"entries":[%b]}'
            % (encode(token), held.seen, held.saved, b",".join(it.json for it in held.entries[:count]))
            for token, held in self._held.items()
            for count in [request.entries.get(token, 0)]
            if held.seen is not None and not request.is_last and (not held.is_cancelled or token in request.results)
        ]
        return b',"flows":[%b]' % b",".join(items) if items else b""

    def _take_entries(self, request: Request, room: int) -> int:
        """Gives the room that is left."""
        left = room
        for token, held in self._held.items():
            for index, entry in enumerate(held.entries):
                if len(entry.json) >= room:
                    entry = held.entries[index] = entry.too_large(self._max_request)
                if len(entry.json) >= left:
                    break
                left -= len(entry.json) + 1
                request.entries[token] = index + 1
        return left

    def _take_results(self, request: Request, room: int, left: int) -> bytes:
        items = []
        for token, held in self._held.items():
            if held.result is None or held.progress is not None or len(held.entries) > request.entries.get(token, 0):
                continue
            start = b'{"token":%b,' % encode(token)
            if len(start) + len(held.result) + 2 > room:
                detail = f"it has {len(held.result)} bytes of JSON, and `max.request` allows {self._max_request} in all"
                held.result = error_result({"title": "The result is too large", "detail": detail})
            if (size := len(start) + len(held.result) + 2) <= left:
                left -= size
                items.append(b"%b%b}" % (start, held.result))
                request.results.append(token)
        return b",".join(items)

    def _take_progress(self, request: Request, room: int, now: float) -> bytes:
        items = []
        for token, held in self._held.items():
            is_due = now >= self._progress_at or not held.is_running or self.is_leaving
            if held.progress is None or not is_due:
                continue
            item = b'{"token":%b,"value":%b}' % (encode(token), held.progress)
            if len(item) < room:
                room -= len(item) + 1
                items.append(item)
                request.progress[token] = held.progress
            elif not items and not request.has_reports:
                # No request would ever have room for it, and a deferral behind it would wait for ever.
                held.progress = None
        for token in [token for token, held in self._held.items() if not held.is_running]:
            self._forget_if_done(token)
        if items:
            self._progress_at = now + _PROGRESS_GAP_SECONDS
        return b",".join(items)
