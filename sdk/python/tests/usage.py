"""mypy checks this file, which is never run: users' code gets exact types, and their mistakes are found."""

from collections.abc import AsyncIterator

from typing_extensions import assert_type

from penstock import AsyncClient, AsyncHandle, Client, Handle, Instance, Runner, Task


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
