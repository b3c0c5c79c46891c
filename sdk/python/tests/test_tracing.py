"""Traces pass from a client, through the engine, into functions and steps, with OpenTelemetry's own SDK."""

import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from support import PATIENCE, Proxy, Reply, eventually, flow

from penstock import AsyncClient
from penstock.testing import Server

TRACER = TracerProvider().get_tracer("test")
CALLER = trace.SpanContext(0xAB, 0xCD, True, trace.TraceFlags(1), trace.TraceState([("shop", "1")]))


def traceparent(context):
    return f"00-{context.trace_id:032x}-{context.span_id:016x}-01"


def observe(task):
    """What a task or a step says of its trace, and where a span that is opened now belongs."""
    with TRACER.start_as_current_span("own") as span:
        parent = span.parent and [traceparent(span.parent), span.parent.trace_state.to_header()]
        return {"given": [task.traceparent, task.tracestate], "parent": parent}


async def observe_later(task):
    await asyncio.sleep(0)
    return observe(task)


def as_caller():
    return trace.use_span(trace.NonRecordingSpan(CALLER))


@pytest.mark.parametrize("function", [observe, observe_later])
def test_a_function_is_in_the_trace_of_its_start_and_the_next_is_in_none(runner, call, function):
    runner.function("observe")(lambda input, task: function(task))
    with runner:
        with as_caller(), TRACER.start_as_current_span("checkout") as span:
            handle = call("observe")
        expected = [traceparent(span.get_span_context()), "shop=1"]
        assert handle.result(PATIENCE) == {"given": expected, "parent": expected}
        assert call("observe").result(PATIENCE) == {"given": [None, None], "parent": None}


def test_every_kind_of_start_carries_the_current_span_unless_it_names_another(server, client, runner, name):
    client.deploy(flow(name, {"work": {"call": "parent"}}, pool=name))
    runner.function("parent")(lambda input, task: task.traceparent)
    other = f"00-{'1' * 32}-{'2' * 16}-01"

    async def start():
        async with AsyncClient(server.url, token=server.token) as client:
            return (await client.start(f"test/{name}")).id

    with runner, as_caller():
        handles = [client.handle(asyncio.run(start())), *client.start_batch([{"flow": f"test/{name}"}])]
        handles.append(client.start(f"test/{name}", traceparent=other))
        assert [handle.result(PATIENCE) for handle in handles] == [traceparent(CALLER)] * 2 + [other]


def test_the_spans_of_a_step_are_under_the_attempt_that_runs_it():
    def paused(flow, input):
        before = flow.step("before", observe)
        flow.sleep("pause", "150ms")
        return [before, flow.step("after", observe_later)]

    with (
        Proxy("", lambda request: Reply(200)) as collector,
        Server(env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}) as server,
    ):
        runner = server.runner("shop")
        runner.flow("test/paused")(paused)
        with runner:
            eventually(server.client.runners)
            with as_caller():
                handle = server.client.start("test/paused")
            steps = handle.result(PATIENCE)

    sent = b"".join(request.body for request in collector.requests)
    for step in steps:
        _, trace_id, span_id, _ = step["given"][0].split("-")
        assert step["parent"] == step["given"]
        assert (int(trace_id, 16), step["given"][1]) == (CALLER.trace_id, "shop=1")
        assert bytes.fromhex(span_id) in sent
    assert steps[0]["given"] != steps[1]["given"]
