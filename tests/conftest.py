import gc
import os
import signal

import hypothesis
import pytest
from hypothesis.internal.conjecture import providers

from matchtree_core.schema.settings import Settings
from tests.support.redis_server import RedisServer

# The tests' models are tiny, and tests run side by side: more threads would only wait for each other.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

# Under nohup or `&`, servers would inherit an ignored signal. A handler is not inherited.
for number in (signal.SIGHUP, signal.SIGINT):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)

# No example may depend on chance or on the clock.
hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
# Nor on earlier tests: hypothesis would parse every module imported so far, and draw its constants.
providers._get_local_constants = lambda: providers._local_constants

# The files in each of these share a trained server or trained models.
SHARING_FOLDERS = ("tests/console/", "tests/service/", "tests/trainer/learners/")
# On a fresh clone, workers that need the same kernels at once would each compile them. So one worker
# starts on a group that compiles most, while the others run tests that need none.
COMPILING_FIRST = (
    "tests/service/",
    "tests/core/storage/",
    "tests/core/http/",
    "tests/matchtree/files/",
    "tests/feature_server/",
    "tests/deploy/",
)
# These come next, so that no worker is left alone with one of them at the end.
LONG = ("tests/console/", "tests/trainer/learners/", "tests/released/", "tests/drills/", "tests/manual/")
# This one mostly waits, so it runs beside the trainer's tests, which never do.
WAITING = "tests/feature_server/test_consumer.py"
ORDER = (*COMPILING_FIRST, *LONG, WAITING, "tests/trainer/", "")


def group_of(item):
    """One worker runs a whole group: a sharing folder, or else a file."""
    file = item.nodeid.partition("::")[0]
    return next(filter(file.startswith, SHARING_FOLDERS), file)


def place_of(item):
    return ORDER.index(max(filter(item.nodeid.startswith, ORDER), key=len))


def pytest_collection_modifyitems(config, items):
    if config.getoption("loadgroup", False):
        items.sort(key=place_of)
        for item in items:
            item.add_marker(pytest.mark.xdist_group(group_of(item)))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """All that is imported stays, so the garbage collector need not walk it, now or later."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(100_000)
        gc.enable()


def pytest_make_parametrize_id(val, argname):
    """Workers must collect equal ids, and bytes may hold a clock, as gzip and zip headers do."""
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def no_outside_settings():
    """A developer's own MATCHTREE_* variables must not point the tests at their data."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("MATCHTREE_")]:
            patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def anyio_backend():
    """Lets `pytest.mark.anyio` run async tests and fixtures."""
    return "asyncio"


@pytest.fixture
def redis_server(tmp_path_factory):
    """An empty Redis for this test alone, which it may kill or reconfigure."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    return redis_server.url


@pytest.fixture
def settings(redis_url, tmp_path):
    return Settings(redis_url=redis_url, data_dir=tmp_path / "data")


@pytest.fixture(scope="module")
def small_trees_are_searched_like_large_ones():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("matchtree_core.search.eligibility.EXHAUSTIVE_UP_TO", 5)
        patch.setattr("matchtree_core.search.plain._NARROWEST", 1)
        yield


@pytest.fixture
def single_searches_are_plain(monkeypatch):
    """The compiled search steers by rounded scores, so the edge of its beam differs."""
    monkeypatch.setattr("matchtree_core.search.top_k.Search._descend_compiled", lambda *_: None)
