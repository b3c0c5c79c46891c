"""The client of the HTTP API."""

from __future__ import annotations

import builtins
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast

from ._api import SOURCE, Api, as_text, cloud_event, segment, unique
from ._duration import Duration, seconds
from ._handle import Handle
from ._http import FilePath
from ._json import OMITTED, given, stated
from ._task import error_fields
from ._types import (
    AcceptedEvent,
    AuditEntry,
    AuditFilter,
    Deployment,
    Event,
    Filter,
    Instance,
    Mode,
    Priority,
    RunnerInfo,
    ScheduledRun,
    Start,
)

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Client:
    """Speaks to one host, or to whichever of several answers. Threads may share a client.

    `token` is `PENSTOCK_TOKEN` by default. `timeout` is the seconds that a host may be silent, and `retry_for` the
    seconds after a failure during which a request is tried again.
    """

    def __init__(
        self,
        url: str | Sequence[str],
        *,
        token: str | None = None,
        ca_file: FilePath | None = None,
        timeout: float = 30.0,
        retry_for: float = 30.0,
    ) -> None:
        self._api = Api(url, token, ca_file, timeout, retry_for)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the idle connections."""
        self._api.close()

    def start(
        self,
        flow: str,
        input: object = OMITTED,
        *,
        key: str | None = None,
        priority: Priority | None = None,
        fairness_key: str | None = None,
        fairness_weight: int | None = None,
        start_at: str | datetime | None = None,
        delay: Duration | None = None,
        event: Event | None = None,
        mode: Mode | None = None,
        traceparent: str | None = None,
    ) -> Handle:
        """Starts `namespace/name`, or `namespace/name@version`. The same key and input give the same instance.

        Without a key it makes one up, so that a try after a lost reply makes no second instance. With `start_at` or
        `delay`, the instance waits to begin. `event` goes to its inbox, whether the key is new or known. Under a flow's
        `singleton` or `debounce`, the handle may be that of an earlier instance. The instance joins the trace of
        `traceparent`, or else that of OpenTelemetry's current span.
        """
        options = given(key=key, priority=priority, fairness_key=fairness_key, fairness_weight=fairness_weight)
        options |= given(start_at=start_at, delay=delay, event=event, mode=mode, traceparent=traceparent)
        body = _start_body(cast(Start, {"flow": flow, **stated(input=input), **options}))
        return self.handle(self._api.call("POST", "/v1/instances", body, idempotent=True)["id"])

    def start_batch(self, starts: Iterable[Start]) -> builtins.list[Handle]:
        """Makes up to 1,000 starts in one request. If only some are made, the error has `problem["started"]`."""
        body = {"starts": [_start_body(start) for start in starts]}
        reply = self._api.call("POST", "/v1/instances/batch", body, idempotent=True)
        return [self.handle(instance["id"]) for instance in reply["instances"]]

    def handle(self, id: str) -> Handle:
        """The handle of an instance that exists. Making it sends no request."""
        return Handle(self._api, id)

    def get(self, id: str) -> Instance:
        """The instance as it is now."""
        return self.handle(id).get()

    def list(self, **filter: Unpack[Filter]) -> Iterator[Instance]:
        """The instances that match, the newest first. Each page is fetched when it is reached."""
        return self._api.pages("/v1/instances", "instances", _query(filter))

    def count(self, **filter: Unpack[Filter]) -> int:
        """How many instances match."""
        return cast(int, self.request("GET", "/v1/instances/count", query=_query(filter))["count"])

    def count_by(
        self, group: Literal["status", "flow", "version", "task", "error"], **filter: Unpack[Filter]
    ) -> dict[str, int]:
        """How many instances match in each group."""
        reply = self.request("GET", "/v1/instances/count", query={**_query(filter), "group_by": group})
        return cast("dict[str, int]", reply["groups"])

    def publish(
        self,
        type: str,
        data: object = OMITTED,
        *,
        id: str | None = None,
        source: str = SOURCE,
        attributes: Mapping[str, object] | None = None,
    ) -> AcceptedEvent:
        """Publishes a CloudEvent to every `listen` that it matches. `attributes` are its others, such as `subject`."""
        return cast(AcceptedEvent, self._api.post_event("/v1/events", type, data, id, source, attributes))

    def deploy(self, flow: str | os.PathLike[str], *, replace: bool = False, reason: str | None = None) -> Deployment:
        """Deploys the YAML or JSON that a string holds, or the file that a `Path` names."""
        source = flow.encode() if isinstance(flow, str) else Path(flow).read_bytes()
        reply = self._api.call(
            "POST", "/v1/flows", source, {"replace": replace or None}, idempotent=True, reason=reason
        )
        return cast(Deployment, reply)

    def trigger(
        self, flow: str, *, priority: Priority | None = None, key: str | None = None, reason: str | None = None
    ) -> Handle:
        """Makes a run of a flow's schedule now. The same key gives the same instance."""
        body = {"key": unique(key), **given(priority=priority)}
        reply = self._api.call("POST", _schedule_path(flow, "trigger"), body, idempotent=True, reason=reason)
        return self.handle(reply["id"])

    def backfill(
        self,
        flow: str,
        start: str | datetime,
        end: str | datetime | None = None,
        *,
        priority: Priority | None = None,
        key: str | None = None,
        reason: str | None = None,
    ) -> builtins.list[ScheduledRun]:
        """Makes a run for each of a schedule's past times from `start` up to `end`, unless that has one.

        With a `key`, only the runs that were made under that key count.
        """
        body = {"from": as_text(start), **given(to=end and as_text(end), priority=priority, key=key)}
        reply = self._api.call("POST", _schedule_path(flow, "backfill"), body, idempotent=True, reason=reason)
        return cast("builtins.list[ScheduledRun]", reply["runs"])

    def audit(self, **filter: Unpack[AuditFilter]) -> Iterator[AuditEntry]:
        """The entries of the audit log that match, the newest first. It needs the role `admin`."""
        return self._api.pages("/v1/audit", "entries", _query(filter))

    def runners(self) -> builtins.list[RunnerInfo]:
        """The runners that are alive."""
        return cast("builtins.list[RunnerInfo]", self.request("GET", "/v1/runners")["runners"])

    def complete(self, token: str, output: object = None) -> None:
        """Completes the deferred attempt whose `Task.token` this is. The client needs no token of its own."""
        self._api.call("POST", f"/v1/attempts/{segment(token)}/complete", {"output": output}, idempotent=True)

    def fail(self, token: str, error: BaseException) -> None:
        """Fails a deferred attempt, as if its function had raised this `Failure` or other exception."""
        self._api.call("POST", f"/v1/attempts/{segment(token)}/fail", {"error": error_fields(error)}, idempotent=True)

    def request(
        self,
        method: Literal["GET", "POST", "PATCH", "DELETE"],
        path: str,
        body: object = OMITTED,
        *,
        params: Mapping[str, str] | None = None,
        query: Mapping[str, object] | None = None,
        idempotent: bool | None = None,
        reason: str | None = None,
    ) -> Any:
        """Calls any route, and gives its JSON. `params` are escaped, and fill the `{name}` parts of `path`.

        Only a GET is repeated after it may have arrived, unless `idempotent` says otherwise. `reason` goes into
        the audit log.
        """
        path = path.format_map({name: segment(value) for name, value in (params or {}).items()})
        if not path.startswith("/") or "?" in path:
            raise ValueError("a path begins with `/`, and its parameters go in `query`")
        return self._api.call(
            method, path, body, query, idempotent=method == "GET" if idempotent is None else idempotent, reason=reason
        )


def _start_body(start: Start) -> dict[str, object]:
    body: dict[str, object] = {**start}
    # An event's id makes its start safe to repeat, in other calls too.
    if "event" not in start:
        body["key"] = unique(start.get("key"))
    if "delay" in start:
        if "start_at" in start:
            raise ValueError("a start takes `start_at` or `delay`, and not both")
        del body["delay"]
        body["start_at"] = as_text(datetime.now(timezone.utc) + timedelta(seconds=seconds(start["delay"])))
    elif "start_at" in start:
        body["start_at"] = as_text(start["start_at"])
    if "event" in start:
        body["event"] = cloud_event(start["event"])
    return body


def _schedule_path(flow: str, verb: str) -> str:
    namespace, slash, name = flow.partition("/")
    if not slash:
        raise ValueError(f"{flow!r} is not like namespace/name")
    return f"/v1/schedules/{segment(namespace)}/{segment(name)}/{verb}"


def _query(filter: Mapping[str, Any]) -> dict[str, object]:
    """The engine ignores an empty condition, and a mistake must not match everything."""
    labels = {f"label.{name}": value for name, value in filter.get("labels", {}).items()}
    for name, value in labels.items():
        if value is None:
            raise ValueError(f"the filter's {name} is None, which would match every instance; give it a value")
    query = {name: value for name, value in filter.items() if name != "labels"} | labels
    for name, value in query.items():
        if value == "":
            raise ValueError(f"the filter's {name} is empty; leave it out to match everything")
    return query
