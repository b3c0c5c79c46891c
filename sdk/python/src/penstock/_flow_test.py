"""Runs a flow's function as a runner does, against a stand-in for the engine whose clock jumps to the next deadline."""

import heapq
import itertools
import re
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from typing import TYPE_CHECKING, Any

from ._definition import Definition, OnFault, offered_option
from ._duration import Duration, seconds
from ._errors import PenstockError
from ._flow_errors import FlowCancelled
from ._flows import Flows
from ._function import takes_step
from ._journal import UNDO, Entry
from ._json import OMITTED, decode, encode, encode_exact, given, stated
from ._step import Step, StepFunction
from ._task import Cancelled, error_fields
from ._threads import Threads, start_loop

if TYPE_CHECKING:
    from typing_extensions import Self

_STANDARD_TYPES = "https://open-workflow-specification.org/spec/1.0.0/errors/"
_STATUSES = {
    **dict.fromkeys(["expression", "validation", "configuration"], 400),
    **{"authentication": 401, "authorization": 403, "timeout": 408, "communication": 500, "runtime": 500},
}
_SEGMENT = re.compile(r'\.([A-Za-z_]\w*)|\.?\["([^"\\]*)"\]|\.?\[(\d+)\]')


class FlowFaulted(PenstockError):
    """The flow under test has faulted with `error`, whose `step` is the call that failed, if one did."""

    def __init__(self, error: Mapping[str, Any]) -> None:
        super().__init__(error)
        self.error = error

    def __str__(self) -> str:
        cause = ": ".join(filter(None, [self.error.get("title"), self.error.get("detail")])) or self.error["type"]
        return "\n".join(filter(None, [f"the flow faulted: {cause}", self.error.get("traceback")]))


@dataclass
class _Event:
    at: float
    envelope: Mapping[str, Any]
    correlation: Mapping[str, object]
    # The flow emitted it while no `listen` wanted it. Only a correlated one looks back for such an event.
    is_earlier: bool = False


@dataclass
class _Script:
    """What a test has arranged."""

    steps: dict[str, Sequence[object]] = field(default_factory=dict)
    children: dict[str, tuple[Sequence[object], float]] = field(default_factory=dict)
    events: list[_Event] = field(default_factory=list)
    cancel_at: float | None = None
    retries: int = 0
    runs_steps: bool = False


class FlowTest:
    """Runs a flow's function with stubbed steps, events and children, with no engine and in virtual time.

    A step that has no stub fails the test, unless `run_steps` is true. With `replay`, the function is dropped at each
    wait and begins again, as it would on another runner. `model` and `on_fault` are as for `Runner.flow`, and
    are by default those with which that has decorated the function. The undo of a step is stubbed and listed as a step
    named `undo:NAME`.
    """

    steps: list[str]
    """The names of the steps whose functions or stubs were called, once for each try."""
    children: list[dict[str, Any]]
    """The `flow` and the `input` of each child that was started."""
    emitted: list[dict[str, Any]]
    """The events that the flow published."""
    state: Any
    """The last value of `set_state`."""
    elapsed: timedelta
    """The virtual time that has passed. Steps take none."""

    def __init__(
        self,
        function: Callable[..., Any],
        *,
        run_steps: bool = False,
        replay: bool = False,
        model: Any = OMITTED,
        on_fault: OnFault | None = None,
    ) -> None:
        self._function, self._replay = function, replay
        self._model = offered_option(function, "model") if model is OMITTED else model
        self._on_fault: OnFault = offered_option(function, "on_fault", "keep") if on_fault is None else on_fault
        self._script = _Script(runs_steps=run_steps)
        self.steps, self.children, self.emitted, self.state, self.elapsed = [], [], [], None, timedelta()

    def step(self, name: str, *outcomes: object) -> "Self":
        """Stubs the steps with this name. The outcomes go to their tries in turn, and the last one repeats.

        Each is a result, an exception to raise, or a function to call in place of the step's.
        """
        self._script.steps[name] = outcomes or [None]
        return self

    def child(self, name: str, *outcomes: object, after: Duration = 0) -> "Self":
        """Stubs the children with this call's name or this flow's, which end `after` that long.

        Outcomes are as for `step`, and a function gets the child's input.
        """
        self._script.children[name] = (outcomes or [None], seconds(after))
        return self

    def event(
        self,
        type: str,
        data: object = None,
        *,
        after: Duration = 0,
        attributes: Mapping[str, object] | None = None,
        correlation: Mapping[str, object] | None = None,
    ) -> "Self":
        """Sends an event this long after the start. `attributes` are its others, such as `subject`.

        There is no jq here, so `correlation` must give the value of each expression that is more than a path.
        """
        envelope = {"specversion": "1.0", "id": str(uuid.uuid4()), "source": "/python", **(attributes or {})}
        envelope = _copy(envelope | {"type": type, "data": data}, f"the event {type}")
        self._script.events.append(_Event(seconds(after), envelope, correlation or {}))
        return self

    def cancel(self, *, after: Duration = 0) -> "Self":
        """Cancels the instance at its first wait that lasts until this long after the start.

        One that has faulted by then is cancelled too, if it has made a call with an undo.
        """
        self._script.cancel_at = seconds(after)
        return self

    def retry(self, times: int = 1) -> "Self":
        """Retries the instance when it faults, as an operator would, up to this many times."""
        self._script.retries = times
        return self

    def run(self, input: object = OMITTED, *, timeout: float = 30.0, scheduled_at: datetime | None = None) -> Any:
        """Gives the output, or raises `FlowFaulted` or `FlowCancelled`. `timeout` is in real seconds.

        Raises `AssertionError` if a stub is missing, or if the flow waits for something that will never come.
        """
        engine = _Engine(self._script, scheduled_at)
        name = getattr(self._function, "__name__", "flow")
        definitions = {"flow": Definition(name, self._function, self._model, self._on_fault, engine.stub)}
        input = _copy({} if input is OMITTED else input, "the input")
        threads, (loop, stop_loop) = Threads(), start_loop()
        flows = Flows(definitions, engine, loop, threads, 0 if self._replay else 1, keeps_slots=False)
        try:
            return engine.run(flows, input, time.monotonic() + timeout)
        finally:
            with engine.lock:
                flows.close()
            threads.close()
            stop_loop()
            self.steps, self.children, self.emitted = engine.steps, engine.children, engine.emitted
            self.state, self.elapsed = engine.state, timedelta(seconds=engine.now)


class _Engine:
    """The engine's side of the protocol for one instance. Time passes only while the flow is paused."""

    def __init__(self, script: _Script, scheduled_at: datetime | None) -> None:
        self.lock = threading.RLock()
        self.now = 0.0
        self.steps: list[str] = []
        self.children: list[dict[str, Any]] = []
        self.emitted: list[dict[str, Any]] = []
        self.state: Any = None
        self._script = script
        self._changed = threading.Condition(self.lock)
        self._new: deque[Entry] = deque()
        self._result: dict[str, Any] | None = None
        self._mistake: AssertionError | None = None
        self._journal: list[dict[str, Any]] = []
        if scheduled_at is not None:
            self._journal.append({"scheduled_at": scheduled_at.astimezone(timezone.utc).isoformat()})
        self._seen = 0
        self._is_cancelled = self._has_undos = False
        self._restart: int | None = None
        self._turns: dict[tuple[str, str], int] = {}
        self._open: dict[str, Mapping[str, Any]] = {}
        self._inbox: list[_Event] = []
        self._taken: dict[str, _Event] = {}
        self._emitted_by_call: dict[tuple[str, bytes], dict[str, Any]] = {}
        self._due: list[tuple[float, int, str | None, Callable[[], None]]] = []
        self._order = itertools.count()

    def follow(self, token: str, seen: int, length: int) -> None:
        self._seen = seen

    def add_entry(self, token: str, entry: Entry) -> None:
        self._new.append(entry)
        self._changed.notify()

    def progress(self, token: str, value: bytes) -> None:
        """A unit test has no one to show progress to."""

    def finish(self, token: str, result: bytes | None) -> None:
        self._result = decode(b"{%b}" % (result or b'"pause":{}'))
        self._changed.notify()

    def stub(self, name: str, function: StepFunction) -> StepFunction:
        def stubbed(step: Step) -> object:
            with self._changed:
                self.steps.append(name)
                outcome: object = function
                if name in self._script.steps:
                    outcome = self._take_turn("step", name, self._script.steps[name])
                elif not self._script.runs_steps:
                    self._mistake = AssertionError(f"the step {name} has no stub; add one, or pass run_steps=True")
                    self._changed.notify()
                    raise Cancelled
            if _is_exception(outcome):
                raise outcome  # type: ignore[misc]
            if callable(outcome):
                return outcome(step) if takes_step(outcome) else outcome()
            return outcome

        return stubbed

    def run(self, flows: Flows, input: object, deadline: float) -> Any:
        attempt = {"token": "test", "function": "flow", "input": input, "instance": "test", "idempotency_key": "test"}
        with self._changed:
            for event in self._script.events:
                self._at(event.at, None, lambda event=event: self._deliver(event))  # type: ignore[misc]
            if self._script.cancel_at is not None:
                self._at(self._script.cancel_at, None, self._cancel)
            retries = self._script.retries
            while True:
                result = self._run_to_end(flows, attempt, deadline)
                error = result.get("error") and _complete(result["error"])
                if not error or error["type"] == FlowCancelled.type:
                    break
                if retries > 0:
                    retries -= 1
                    self._journal.append({"retry": error.get("step"), "from": self._restart})
                    self._restart = None
                elif self._has_undos and self._script.cancel_at is not None and not self._is_cancelled:
                    if error.get("step", "").startswith(UNDO):
                        self._journal.append({"retry": error["step"]})
                    self.now = max(self.now, self._script.cancel_at)
                    self._cancel()
                else:
                    break
        if self._is_cancelled and (not error or error["type"] == FlowCancelled.type):
            raise FlowCancelled((error or {}).get("step", "its end"))
        if error:
            raise FlowFaulted(error)
        return result["output"]

    def _run_to_end(self, flows: Flows, attempt: Mapping[str, Any], deadline: float) -> Mapping[str, Any]:
        while "pause" in (result := self._attempt(flows, attempt, deadline)):
            while "seen" in result["pause"] and all("begin" in it for it in self._journal[self._seen :]):
                self._pass_time()
        return result

    def _attempt(self, flows: Flows, attempt: Mapping[str, Any], deadline: float) -> Mapping[str, Any]:
        self._result = None
        flows.start({**attempt, "journal": len(self._journal)})
        while True:
            while self._new and self._mistake is None:
                self._take(decode(self._new.popleft().json))
            if self._mistake is not None:
                raise self._mistake
            if time.monotonic() > deadline:
                raise TimeoutError("the flow under test did not end in time")
            if self._result is not None:
                return self._result
            if self._seen < len(self._journal):
                # The function may change what it is given, and a replay must not see that.
                entries, self._seen = _copy(self._journal[self._seen :], "the journal"), len(self._journal)
                flows.receive("test", entries, self._seen, False)
            else:
                self._changed.wait(deadline - time.monotonic())

    def _take(self, entry: dict[str, Any]) -> None:
        id = entry["id"]
        self._journal.append(entry | ({"error": _complete(entry["error"])} if "error" in entry else {}))
        if "begin" in entry:
            self._open[id] = entry["begin"]
            self._begin(id, *next(iter(entry["begin"].items())))
        elif "abandon" in entry:
            self._open.pop(id, None)
            if id in self._taken:
                self._inbox.insert(0, self._taken.pop(id))
                self._match()

    def _begin(self, id: str, kind: str, request: Any) -> None:
        self._has_undos |= kind == "undoable" or (kind == "child" and "undoable" in request)
        if kind == "sleep":
            self._at(self.now + request, id, lambda: self._end(id, output=None))
        elif kind == "listen" and (
            unset := [it for it, value in request.get("correlate", {}).items() if value is None]
        ):
            detail = f"`{unset[0]}` in `correlate` is to be null, which no event matches"
            self._end(id, error=_complete({"type": "configuration", "detail": detail}))
        elif kind == "listen":
            self._match()
        elif kind == "child":
            self._start_child(id, request)
        elif kind == "emit" and (earlier := self._emitted_by_call.get((id, encode(request)))) is not None:
            self._end(id, output=earlier)
        elif kind == "emit":
            self.emitted.append({"specversion": "1.0", "id": str(uuid.uuid4()), "source": "/test", **request})
            self._emitted_by_call[id, encode(request)] = self.emitted[-1]
            self._end(id, output=self.emitted[-1])
            self._deliver(event := _Event(self.now, {"data": None, **self.emitted[-1]}, {}))
            event.is_earlier = event in self._inbox
        else:
            if kind == "state":
                self.state = request
            elif kind == "restart":
                self._restart = request
            elif kind == "stop":
                self._open.pop(request, None)
            self._end(id, output=None)
        if kind in ("listen", "child") and "timeout" in request:
            error = _complete({"type": "timeout", "title": "Timed out", "detail": f"{id} did not end in time"})
            self._at(self.now + request["timeout"], id, lambda: self._end(id, error=error))

    def _start_child(self, id: str, request: Mapping[str, Any]) -> None:
        input = request.get("input", {})
        self.children.append({"flow": request["flow"], "input": input})
        if not request["await"]:
            self._end(id, output=None)
            return
        names = [id.rpartition("#")[0], request["flow"], request["flow"].partition("@")[0]]
        if (name := next((name for name in names if name in self._script.children), None)) is None:
            raise AssertionError(f"the child {names[0]}, of the flow {request['flow']}, has no stub")
        outcomes, duration = self._script.children[name]
        outcome = self._take_turn("child", name, outcomes)
        try:
            if _is_exception(outcome):
                raise outcome  # type: ignore[misc]
            output = outcome(input) if callable(outcome) else outcome
        except AssertionError:
            raise
        except Exception as error:
            ending = {"error": _complete(error_fields(error))}
        else:
            ending = {"output": _copy(output, f"the stub of the child {name}")}
        self._at(self.now + duration, id, lambda: self._end(id, **ending))

    def _take_turn(self, kind: str, name: str, outcomes: Sequence[object]) -> object:
        turn = self._turns[kind, name] = self._turns.get((kind, name), -1) + 1
        return outcomes[min(turn, len(outcomes) - 1)]

    def _deliver(self, event: _Event) -> None:
        self._inbox.append(event)
        self._match()

    def _match(self) -> None:
        for id, listen in [(id, begin["listen"]) for id, begin in self._open.items() if "listen" in begin]:
            if (event := next((event for event in self._inbox if _matches(listen, event)), None)) is not None:
                self._inbox.remove(event)
                self._taken[id] = event
                self._end(id, output=event.envelope if listen.get("envelope") else event.envelope["data"])

    def _cancel(self) -> None:
        if not self._is_cancelled:
            self._is_cancelled = True
            self._journal.append({"cancel": True})

    def _end(self, id: str, *, output: object = OMITTED, error: object = None) -> None:
        del self._open[id]
        self._journal.append({"id": id, **stated(output=output), **given(error=error)})

    def _at(self, when: float, id: str | None, action: Callable[[], None]) -> None:
        """`id` is the request without which there is nothing to do."""
        heapq.heappush(self._due, (when, next(self._order), id, action))

    def _pass_time(self) -> None:
        if not self._due:
            raise AssertionError(f"the flow waits for {', '.join(self._open)}, and nothing more will happen")
        when, _, id, action = heapq.heappop(self._due)
        if id is None or id in self._open:
            self.now = when
            action()


def _matches(listen: Mapping[str, Any], event: _Event) -> bool:
    wanted = listen.get("correlate", {}).items()
    if event.envelope["type"] != listen["type"] or (event.is_earlier and not wanted):
        return False
    return all(_evaluate(path, event) == it for path, it in wanted)


def _evaluate(expression: str, event: _Event) -> object:
    if expression in event.correlation:
        return event.correlation[expression]
    path = expression.removeprefix("${").removesuffix("}").strip()
    if _SEGMENT.sub("", path):
        raise AssertionError(f"`{expression}` is more than a path, so give its value in the event's `correlation`")
    value: Any = event.envelope
    for word, quoted, index in _SEGMENT.findall(path):
        try:
            value = value[int(index) if index else word or quoted]
        except (LookupError, TypeError):
            return None
    return value


def _complete(error: Mapping[str, Any]) -> dict[str, Any]:
    """Fills in the type and the status as the engine does."""
    type = error.get("type", "runtime")
    uri = _STANDARD_TYPES + type if type in _STATUSES else type
    return {"status": _STATUSES.get(type, 500), **error, "type": uri}


def _is_exception(outcome: object) -> bool:
    return isinstance(outcome, BaseException) or (isinstance(outcome, type) and issubclass(outcome, BaseException))


def _copy(value: object, what: str) -> Any:
    return decode(encode_exact(value, what))
