import asyncio
import inspect

import pytest

import gemmserve
from gemmserve import _plan
from support import Server, reseed


class Blocking:
    """An AsyncClient that is called as a Client is."""

    def __init__(self, *args, **options):
        self._client, self._runner = gemmserve.AsyncClient(*args, **options), asyncio.Runner()

    def __getattr__(self, name):
        method = getattr(self._client, name)
        if not inspect.iscoroutinefunction(method):
            return method
        return lambda *args, **options: self._runner.run(method(*args, **options))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        self._runner.close()


@pytest.fixture(autouse=True)
def _seeded():
    reseed()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("store"), "--shared-memory") as running:
        yield running


@pytest.fixture(params=[gemmserve.Client, Blocking], ids=["sync", "async"])
def connect(request):
    return request.param


@pytest.fixture
def client(connect, server):
    with connect(server.address) as connected:
        yield connected


@pytest.fixture
def sync(server):
    with gemmserve.Client(server.address) as connected:
        yield connected


@pytest.fixture
def triton(server):
    with pytest.importorskip("tritonclient.grpc").InferenceServerClient(server.address) as connected:
        yield connected


@pytest.fixture
def block_bytes(monkeypatch):
    """Sets the size of a block, so that small arrays take the paths of large ones."""

    def set_size(size):
        monkeypatch.setattr(_plan, "BLOCK_BYTES", size)
        _plan.plan_for.cache_clear()

    yield set_size
    _plan.plan_for.cache_clear()
