"""Reads and commands one instance."""

import math
import time
from collections.abc import Iterator, Mapping
from typing import Any, cast

from ._api import Api, segment
from ._errors import InstanceCancelled, InstanceFaulted, Unavailable
from ._json import OMITTED, given, stated
from ._types import AcceptedEvent, HistoryEntry, Instance, Priority, State

# Shorter than the time after which common proxies cut a silent request.
_HOLD_SECONDS = 20.0


class Handle:
    """Names one instance. `Client.start` and `Client.handle` make these. Any `reason` goes into the audit log."""

    def __init__(self, api: Api, id: str) -> None:
        self.id = id
        self._api = api
        self._path = f"/v1/instances/{segment(id)}"

    def __repr__(self) -> str:
        return f"Handle({self.id!r})"

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the output. Raises `InstanceFaulted`, `InstanceCancelled` or `TimeoutError`."""
        return output_of(self.wait(timeout))

    def wait(self, timeout: float | None = None) -> Instance:
        """Waits until the instance has ended in any way. After a `TimeoutError` the instance goes on."""
        deadline = deadline_after(timeout)
        while (instance := self._poll(_HOLD_SECONDS, deadline)) is None:
            pass
        return instance

    def _poll(self, hold: float, deadline: float) -> Instance | None:
        hold = max(min(hold, deadline - time.monotonic()), 0)
        query = {"wait": f"{math.ceil(hold * 1000)}ms" if hold else None}
        try:
            instance = self._api.call("GET", self._path, query=query, idempotent=True, hold=hold, deadline=deadline)
        except Unavailable as error:
            if time.monotonic() < deadline:
                raise
            raise TimeoutError(f"the time is up, and the instance {self.id} cannot be read") from error
        if instance["status"] in ("completed", "faulted", "cancelled"):
            return cast(Instance, instance)
        if time.monotonic() >= deadline:
            raise TimeoutError(f"the time is up, and the instance {self.id} is still {instance['status']}")
        return None

    def get(self) -> Instance:
        """The instance as it is now."""
        return cast(Instance, self._api.call("GET", self._path, idempotent=True))

    def state(self) -> State:
        """The instance's `$context`, and the input and progress of each task under way."""
        return cast(State, self._api.call("GET", f"{self._path}/state", idempotent=True))

    def history(self) -> Iterator[HistoryEntry]:
        """The tasks that have ended so far, the oldest first."""
        return self._api.pages(f"{self._path}/history", "history", {})

    def send(
        self,
        type: str,
        data: object = OMITTED,
        *,
        id: str | None = None,
        source: str = "/python",
        attributes: Mapping[str, object] | None = None,
    ) -> AcceptedEvent:
        """Puts a CloudEvent in the instance's inbox. `attributes` are its others, such as `subject`."""
        return cast(AcceptedEvent, self._api.post_event(f"{self._path}/events", type, data, id, source, attributes))

    def cancel(self, *, force: bool = False, reason: str | None = None) -> Instance:
        """With `force`, drops the actions in flight and runs no `catchCancel` handler."""
        return self._command("cancel", given(reason=reason) or OMITTED, {"force": force or None})

    def suspend(self, *, reason: str | None = None) -> Instance:
        """Stops the instance until it is resumed."""
        return self._command("suspend", given(reason=reason) or OMITTED)

    def resume(self, *, reason: str | None = None) -> Instance:
        """Lets a suspended instance go on."""
        return self._command("resume", given(reason=reason) or OMITTED)

    def set_priority(self, priority: Priority, *, reason: str | None = None) -> Instance:
        """Moves the instance to another level."""
        body = {"priority": priority}
        return cast(Instance, self._api.call("PATCH", self._path, body, idempotent=True, reason=reason))

    def retry(
        self,
        *,
        now: bool = False,
        version: str | None = None,
        map: Mapping[str, str] | None = None,
        input: object = OMITTED,
        task: str | None = None,
        reason: str | None = None,
    ) -> Instance:
        """Continues a faulted instance. `now` also ends the pause before a retry."""
        body = given(version=version, map=map and dict(map), task=task, reason=reason) | stated(input=input)
        return self._command("retry", body, {"now": now or None})

    def skip(self, output: object = OMITTED, *, task: str | None = None, reason: str | None = None) -> Instance:
        """Ends the faulted or waiting task with this output."""
        return self._command("skip", given(task=task, reason=reason) | stated(output=output))

    def migrate(
        self,
        version: str | None = None,
        *,
        map: Mapping[str, str] | None = None,
        dry_run: bool = False,
        reason: str | None = None,
    ) -> Instance:
        """Moves the instance to this version, or the promoted one. A `Conflict` has `problem["conflicts"]`."""
        return self._command("migrate", given(version=version, map=map and dict(map), dry_run=dry_run, reason=reason))

    def edit(self, context: object, *, reason: str | None = None) -> Instance:
        """Replaces the `$context` of a suspended or faulted instance."""
        body = {"context": context, **given(reason=reason)}
        return cast(Instance, self._api.call("PATCH", f"{self._path}/state", body, idempotent=False))

    def rerun(
        self,
        from_task: str,
        *,
        version: str | None = None,
        map: Mapping[str, str] | None = None,
        input: object = OMITTED,
        context: object = OMITTED,
        reason: str | None = None,
    ) -> "Handle":
        """Makes a new instance, which begins at that task of this ended one."""
        body = given(version=version, map=map and dict(map), reason=reason) | stated(input=input, context=context)
        return Handle(self._api, self._command("rerun", {"from": from_task, **body})["id"])

    def delete(self, *, reason: str | None = None) -> None:
        """Removes an instance that has ended, and frees its key."""
        self._api.call("DELETE", self._path, idempotent=False, reason=reason)

    def _command(self, name: str, body: object = OMITTED, query: Mapping[str, object] | None = None) -> Instance:
        # The instance moves on after a command, so a repeat could skip or retry another task, or be refused falsely.
        return cast(Instance, self._api.call("POST", f"{self._path}/{name}", body, query, idempotent=False))


def deadline_after(timeout: float | None) -> float:
    return math.inf if timeout is None else time.monotonic() + timeout


def output_of(instance: Instance) -> Any:
    if instance["status"] == "faulted":
        raise InstanceFaulted(instance)
    if instance["status"] == "cancelled":
        raise InstanceCancelled(instance)
    return instance["output"]
