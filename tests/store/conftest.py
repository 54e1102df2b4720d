import pytest


@pytest.fixture
def client(redis_server):
    with redis_server.client() as client:
        yield client
