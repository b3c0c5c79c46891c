"""Joins the engine's traces to those of OpenTelemetry's API, in a program that has imported it."""

import functools
import importlib
import sys
from typing import Any

from ._json import given


def current_headers() -> dict[str, str]:
    """The `traceparent` and `tracestate` of the current span, if there is one."""
    headers: dict[str, str] = {}
    if "opentelemetry.trace" in sys.modules:
        _propagator().inject(headers)
    return headers


def enter(traceparent: str | None, tracestate: str | None) -> None:
    """Makes this span the current one. Nothing undoes that, so call it in a copy of the context variables."""
    if traceparent is not None and "opentelemetry.trace" in sys.modules:
        context = importlib.import_module("opentelemetry.context")
        headers = given(traceparent=traceparent, tracestate=tracestate)
        context.attach(_propagator().extract(headers, context.get_current()))


@functools.cache
def _propagator() -> Any:
    """The engine speaks only W3C's format, whichever the program has chosen for its own requests."""
    return importlib.import_module("opentelemetry.trace.propagation.tracecontext").TraceContextTextMapPropagator()
