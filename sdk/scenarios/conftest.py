from contextlib import ExitStack

import pytest
from harness import LEASE, PROGRAMS, Pool

from penstock.testing import Server


@pytest.fixture(scope="session")
def server():
    with Server(settings={"runners.lease": f"{LEASE}s", "max.request": "1MiB"}) as server:
        yield server


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture(params=PROGRAMS)
def pool_on(request, tmp_path, cleanup):
    """Makes this scenario's pool on a server. The scenario runs once for each language."""
    return lambda server: Pool(request.param, server, tmp_path, cleanup)


@pytest.fixture
def pool(pool_on, server):
    return pool_on(server)


@pytest.fixture
def host(tmp_path, cleanup):
    """Starts a host on this scenario's own store, for it to kill."""

    def host(**settings):
        shared = {"store": str(tmp_path / "store.db"), "persistence.lock_renewal_period": "1s", "runners.lease": "6s"}
        return cleanup.enter_context(Server(settings={**shared, **settings}))

    return host
