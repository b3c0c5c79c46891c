"""An instance's journal, indexed by call, and the entries that a runner adds to it."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from ._json import encode

CANCELLED: Mapping[str, Any] = {"type": "urn:penstock:cancelled", "status": 499, "title": "The instance was cancelled"}
ABANDONED: Mapping[str, Any] = {"type": "urn:penstock:abandoned", "status": 499, "title": "The call was abandoned"}
# Before a call's id, it makes the id of the step that undoes that call.
UNDO = "undo:"
# The same for the request that tells the engine that the call needs a new key if it is done again.
REDO = "redo:"
# After a child's id, it makes the id of the request that asks how often the child has been undone before.
UNDO_COUNT = "/undoable0"

_ID = re.compile(r"(.*#\d+)([^#]*)", re.DOTALL)
# An id is begun only once. A request that was abandoned and is wanted after all, as after a `retry`, takes this suffix.
_AGAIN = re.compile(r"/again\d+")


@dataclass(frozen=True)
class Entry:
    """A new entry. It is encoded before it gets to the exchange, so a bad value fails alone."""

    id: str
    kind: Literal["step", "begin", "abandon"]
    json: bytes

    @classmethod
    def step(cls, id: str, took: float, result: bytes, retry_in: float | None = None) -> "Entry":
        retry = b"" if retry_in is None else b',"retry_in":' + encode(retry_in)
        return cls(id, "step", b'{"id":%b,"took":%.6f,%b%b}' % (encode(id), took, result, retry))

    @classmethod
    def begin(cls, id: str, request: bytes) -> "Entry":
        return cls(id, "begin", b'{"id":%b,"begin":%b}' % (encode(id), request))

    @classmethod
    def abandon(cls, id: str, error: Mapping[str, object] | None = None) -> "Entry":
        return cls(id, "abandon", encode({"id": id, "abandon": True, **({"error": error} if error else {})}))

    def too_large(self, max_request: int) -> "Entry":
        """The entry that fails the call, in place of this one."""
        detail = f"{self.id} has {len(self.json)} bytes of JSON, and `max.request` allows {max_request} in all"
        if self.kind == "step":
            error = {"title": "The result is too large", "detail": f"the result of the step {detail}"}
            return Entry.step(self.id, 0, b'"error":' + encode(error))
        return Entry.abandon(self.id, {"title": "The request is too large", "detail": f"the request {detail}"})


@dataclass
class Part:
    """What is known of one id: a call's own, or that of one of its parts."""

    is_begun: bool = False
    is_abandoned: bool = False
    has_ended: bool = False
    error: Mapping[str, Any] | None = None


@dataclass
class Record:
    """What is known of one call. `position` is the place of its outcome in the journal, once it has one."""

    parts: dict[str, Part] = field(default_factory=dict)
    failed_tries: int = 0
    retry_in: float = 0.0
    position: int | None = None
    output: Any = None
    error: Mapping[str, Any] | None = None
    # The outcome is that of a step's function, and not of an operator's `skip`.
    has_run: bool = False
    # This run of the function has made the call.
    is_made: bool = False
    # The journal has an entry for the call from before any cancel.
    precedes_cancel: bool = False
    # The journal says that the call has an undo.
    has_undo: bool = False
    # This run of the function has given the call its undo.
    knows_undo: bool = False
    # Another instance is the one to undo it: a rerun's original, or the rerun.
    is_left: bool = False
    # The position of its last `begin`, if it is a `state` request.
    state_begun_at: int = 0
    # If a `retry` has put the value of this `state` request in doubt: the id of the part that sets it again.
    repeat_id: str | None = None

    @property
    def has_succeeded(self) -> bool:
        return self.position is not None and self.error is None

    def announcement(self, id: str) -> str:
        """The id of the `undoable` request for the next try of the call, which has this id."""
        return f"{id}/undoable{self.failed_tries + 1}"

    def part(self, id: str) -> Part:
        return self.parts.setdefault(id, Part())

    def take_output(self) -> Any:
        """The function gets an output once, and the journal need not keep it in memory after that."""
        output, self.output = self.output, None
        return output

    def latest(self, id: str) -> tuple[str, str]:
        """The id under which this request was last begun, and the id for beginning it once more."""
        latest, count = id, 1
        while (following := f"{id}/again{count}") in self.parts and self.parts[following].is_begun:
            latest, count = following, count + 1
        return latest, following


class Journal:
    def __init__(self) -> None:
        self.seen = 0
        self.length = 0
        self.is_cancelled = False
        self.scheduled_at: str | None = None
        # The ids of the `stop` requests that have not ended. Each stands for a child that is cleaning up.
        self.stopping: set[str] = set()
        # How often each call has been undone to be done again, here or in a child whose place this instance has taken.
        self.redone: Counter[str] = Counter()
        self._records: dict[str, Record] = {}
        self._retries = 0

    @property
    def is_whole(self) -> bool:
        return self.seen >= self.length

    @property
    def is_empty(self) -> bool:
        """Whether it has no call."""
        return not self._records

    def is_ahead_of_function(self) -> bool:
        """Whether the function has yet to come to the last call from before the cancel, and to another.

        One such call alone may have been removed by a deploy, and the function would then go on past its place.
        """
        calls = [record for id, record in self._records.items() if record.precedes_cancel and _subject(id) == id]
        return sum(not record.is_made for record in calls) > 1 and not calls[-1].is_made

    def missed_undos(self) -> list[tuple[str, Record]]:
        """The calls that may have taken effect and are not undone, and whose undos the function has not given."""
        return [
            (id, record)
            for id, record in self._records.items()
            if record.has_undo and not (record.knows_undo or record.is_left)
            if (record.has_succeeded if record.position else record.part(record.announcement(id)).has_ended)
            if not self._records.get(UNDO + id, Record()).has_succeeded
        ]

    def record(self, call: str) -> Record:
        if call not in self._records:
            self._records[call] = Record()
        return self._records[call]

    def knows(self, call: str) -> bool:
        return call in self._records

    def has_ended(self, id: str) -> bool:
        """Whether the call or the part with this id has an outcome."""
        match = _ID.fullmatch(id)
        return match is not None and self.record(match[1]).part(id).has_ended

    def append(self, entry: Mapping[str, Any]) -> str | None:
        """Gives the id of the call that the entry is about, if there is one."""
        self.seen += 1
        self.is_cancelled |= bool(entry.get("cancel"))
        self.scheduled_at = entry.get("scheduled_at", self.scheduled_at)
        if "leave" in entry:
            self.record(entry["leave"]).is_left = True
        if "retry" in entry:
            self._retries += 1
            self._doubt_states(entry["retry"], entry.get("from"))
        if entry.get("from") is not None:
            self._restart(entry["from"])
        if (match := _ID.fullmatch(entry.get("retry") or entry.get("id") or "")) is None:
            return None
        call, suffix = match.groups()
        if "retry" in entry:
            self._records.pop(call, None)
            return None
        if suffix.startswith("/undoable") and isinstance(entry.get("output"), int):
            self.redone[call] = max(self.redone[call], entry["output"])
        if suffix == UNDO_COUNT:
            # The child has ended by then, so this request is a call of its own.
            call, suffix = entry["id"], ""
        record = self.record(call)
        part = record.part(entry["id"])
        part.is_begun |= "begin" in entry
        part.is_abandoned |= bool(entry.get("abandon"))
        begin = entry.get("begin", {})
        record.precedes_cancel |= not self.is_cancelled
        record.has_undo |= "undoable" in begin.get("child", begin) and _subject(call) == call
        if "state" in begin:
            record.state_begun_at = self.seen
        if "stop" in begin:
            self.stopping.add(entry["id"])
        elif self.stopping:
            self.stopping.discard(entry["id"])
        if entry.get("retry_in") is not None:
            record.failed_tries, record.retry_in = record.failed_tries + 1, entry["retry_in"]
        elif ("output" in entry or "error" in entry) and not part.has_ended:
            part.has_ended, part.error = True, entry.get("error")
            if record.position is None and (not suffix or _AGAIN.fullmatch(suffix)):
                record.position, record.output, record.error = self.seen, entry.get("output"), part.error
                record.has_run = "took" in entry
        return call

    def _doubt_states(self, failed: str | None, kept: int | None) -> None:
        """An error handler may have set the state, under an id that the path without the error needs for its own.

        The outcomes stay, since a branch that waited for a new one would fall behind the others in the replay.
        """
        failure = self._records.get(failed or "", Record())
        since = min((it for it in (failure.position, kept) if it is not None), default=self.seen)
        for id, record in self._records.items():
            if record.state_begun_at > since and record.has_succeeded:
                record.repeat_id = f"{id}/retry{self._retries}"

    def _restart(self, kept: int) -> None:
        """Keeps only the calls that had ended within the first `kept` entries, and their undos."""
        ended = {id for id, record in self._records.items() if record.position is not None and record.position <= kept}
        for id in [id for id in self._records if id not in ended and _subject(id) not in ended]:
            record = self._records.pop(id)
            if id.startswith(UNDO) and record.has_run and record.error is None:
                self.redone[_subject(id)] += 1


def _subject(id: str) -> str:
    """The id of the call that a record is that of, or belongs to the undo of."""
    return id.removeprefix(UNDO).removeprefix(REDO).removesuffix(UNDO_COUNT)
