"""What is particular to the client for asyncio. Its rules are those of the blocking client."""

import asyncio
import inspect
import threading

import pytest
from support import PATIENCE, Proxy, eventually

from penstock import AsyncClient, AsyncHandle, Client, Handle, InstanceFaulted, NotFound


@pytest.mark.parametrize(("blocking", "asynchronous"), [(Client, AsyncClient), (Handle, AsyncHandle)])
def test_it_has_every_method_with_the_same_parameters(blocking, asynchronous):
    def methods(type):
        public = {name: it for name, it in vars(type).items() if not name.startswith("_")}
        return {name: list(inspect.signature(it).parameters) for name, it in public.items()}

    assert methods(asynchronous) == methods(blocking)


def test_it_starts_reads_and_commands(server, name):
    async def main():
        async with AsyncClient(server.url, token=server.token) as client:
            handle = await client.start("test/check", key=name)
            with pytest.raises(InstanceFaulted):
                await handle.result(PATIENCE)
            assert [it["id"] async for it in client.list(key=name)] == [handle.id]
            assert [entry["status"] async for entry in client.handle(handle.id).history()] == ["faulted"]
            again = await handle.rerun("check", input={"ok": True})
            assert await again.result(PATIENCE) == {"ok": True}
            with pytest.raises(NotFound):
                await client.start("test/absent")

    asyncio.run(main())


def test_hundreds_of_waits_delay_no_other_request(server, name):
    async def main():
        async with AsyncClient(server.url, token=server.token) as client:
            handles = await client.start_batch([{"flow": "test/listen", "input": {"type": name}}] * 250)
            results = asyncio.gather(*(handle.result() for handle in handles))
            with pytest.raises(TimeoutError):
                await handles[0].result(0.05)
            await asyncio.gather(*(handle.send(name, n) for n, handle in enumerate(handles)))
            assert [result["heard"]["data"] for result in await results] == list(range(250))

    asyncio.run(main())


def test_cancelling_a_coroutine_ends_its_request_and_its_tries(server):
    released, before = threading.Event(), set(threading.enumerate())

    async def main(proxy):
        async with AsyncClient(proxy.url, timeout=600) as client:
            request = asyncio.ensure_future(client.count())
            await asyncio.to_thread(eventually, lambda: proxy.requests)
            request.cancel()
            await asyncio.wait([request])

    with Proxy(server.url, lambda _: released.wait(600) and None) as proxy:
        asyncio.run(main(proxy))
        eventually(lambda: not [it for it in set(threading.enumerate()) - before if it.name.startswith("penstock")])
        assert len(proxy.requests) == 1
        released.set()
