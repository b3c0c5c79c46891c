"""mypy checks this file, which is never run: users' code gets exact types, and their mistakes are found."""

import asyncio
from collections.abc import AsyncIterator

from typing_extensions import assert_type

from penstock import AsyncClient, AsyncFlow, AsyncHandle, Client, Flow, Handle, Instance, Retry, Runner, Task


def functions_keep_their_types(runner: Runner) -> None:
    @runner.function
    def bare(input: str) -> int:
        return len(input)

    @runner.function("named")
    def named(input: str, task: Task) -> int:
        return task.attempt

    assert_type(bare(""), int)
    named("")  # type: ignore[call-arg]


def the_client_is_typed(client: Client) -> None:
    assert_type(client.start("a/b", {}, priority="high"), Handle)
    client.start("a/b", priority="urgent")  # type: ignore[arg-type]
    client.count(colour="red")  # type: ignore[call-arg]


async def the_async_client_is_typed(client: AsyncClient) -> None:
    assert_type(await client.start("a/b", key="k"), AsyncHandle)
    assert_type(await client.start_batch([{"flow": "a/b"}]), list[AsyncHandle])
    assert_type(await client.handle("id").cancel(force=True), Instance)
    assert_type(client.list(status="faulted"), AsyncIterator[Instance])
    await client.start("a/b", priority="urgent")  # type: ignore[arg-type]
    await client.count(colour="red")  # type: ignore[call-arg]


def flows_are_typed(runner: Runner) -> None:
    @runner.flow("a/plain", priority="high")
    def plain(flow: Flow, input: str) -> int:
        flow.step("keyed", lambda step: step.idempotency_key, retry=Retry(delay="1s"))
        flow.step("called", len(input))  # type: ignore[arg-type]
        return flow.race(lambda: flow.sleep("late", "1h"))[0]

    @runner.flow("a/awaited")
    async def awaited(flow: AsyncFlow, input: str) -> None:
        await asyncio.wait([flow.sleep("late", 1), asyncio.create_task(flow.listen("paid", "pay"))])
        assert_type((await flow.race(flow.step("one", lambda: 1)))[0], int)

    plain("not a flow", "")  # type: ignore[arg-type]
