"""Redis clients with explicit time-outs, their failures as sentences, and the Lua scripts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import resources
from typing import Any

import redis
import redis.asyncio

from matchtree.errors import InvalidInputError, NewerFormatError, UnavailableError
from matchtree.settings import Settings
from matchtree.store import keys

REDIS_FORMAT = 1
POOL_SIZE = 64

Command = tuple[Any, ...]


class BacklogFullError(UnavailableError):
    """Too many records wait for the log; `catch_up` makes room."""


def async_client(settings: Settings) -> redis.asyncio.Redis:
    return redis.asyncio.Redis.from_pool(_pool(redis.asyncio.BlockingConnectionPool, settings))


@contextmanager
def sync_client(settings: Settings) -> Iterator[redis.Redis]:
    """A client whose failures leave the block as UnavailableError."""
    with redis_errors(), redis.Redis.from_pool(_pool(redis.BlockingConnectionPool, settings)) as client:
        yield client


def _pool(kind: Any, settings: Settings) -> Any:
    if settings.redis_url is None:
        raise InvalidInputError("No Redis is set: give MATCHTREE_REDIS_URL.")
    try:
        return kind.from_url(
            settings.redis_url.get_secret_value(),
            protocol=2,
            max_connections=POOL_SIZE,
            timeout=settings.redis_timeout_s,
            socket_timeout=settings.redis_timeout_s,
            socket_connect_timeout=settings.redis_timeout_s,
        )
    except ValueError:
        # The cause may quote the URL, and so its password.
        raise InvalidInputError(
            "The Redis URL must look like redis://[:password@]host:port, rediss://... or unix://path."
        ) from None


@contextmanager
def redis_errors() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise _explain(error) from error


def _explain(error: redis.RedisError) -> UnavailableError:
    text = str(error)
    if isinstance(error, redis.OutOfMemoryError):
        return UnavailableError("Redis is full. Raise its maxmemory, or keep fewer events or users.")
    if text.startswith("BACKLOG"):
        return BacklogFullError(
            "The event log is too far behind to take more writes. "
            "Check that a feature server runs and that the data folder's disk has room."
        )
    if text.startswith("RESTORING"):
        return UnavailableError(
            "Redis is being restored. If `matchtree restore` was cut short, run it again."
        )
    if isinstance(error, redis.ResponseError):
        return UnavailableError(f"Redis refused the work: {text}")
    return UnavailableError(f"Redis is unavailable: {text}")


def run_all(client: redis.Redis, commands: Sequence[Command]) -> list[Any]:
    """One round trip for all the commands."""
    pipeline: Any = client.pipeline(transaction=False)
    for command in commands:
        pipeline.execute_command(*command)
    return checked(pipeline.execute(raise_on_error=False))


def checked(replies: list[Any]) -> list[Any]:
    """Raises a pipeline's first failure as it came; redis-py would quote the command, users' data and all."""
    for reply in replies:
        if isinstance(reply, redis.RedisError):
            raise reply
    return replies


def script(name: str, script_keys: Sequence[str], *arguments: Any) -> Command:
    """A call that sends the script's text, so that a lost script cache never matters."""
    return ("EVAL", _source(name), len(script_keys), *script_keys, *arguments)


@cache
def _source(name: str) -> bytes:
    return resources.files("matchtree.store").joinpath("lua", f"{name}.lua").read_bytes()


def claim_format() -> Command:
    """Marks an unmarked Redis with this release's format; its reply goes to `check_format`."""
    return script("claim", [keys.FORMAT], REDIS_FORMAT)


def check_format(stored: bytes | str | None) -> None:
    if stored is not None and int(stored) > REDIS_FORMAT:
        raise NewerFormatError("data in Redis", int(stored), REDIS_FORMAT)
