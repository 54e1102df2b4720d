"""Keeps shops apart on one Redis. The client renames every key that it sends, so no caller can forget to.

In the namespace `acme`, `mt:format` is `mt-acme:format`, and `mt:{3}:log` is `mt-acme:{acme:3}:log`. A name
holds no colon, so no shop's keys begin like another's. The name in the hash tag spreads shops over a cluster.
"""

from matchtree_core.storage.online.cluster import Command

_ALL_WORDS_ARE_KEYS = ("MGET", "DEL", "UNLINK", "EXISTS", "PFCOUNT")


def key_in(namespace: str | None, key: str | bytes) -> str:
    """Takes a key of keys.py, or a pattern for such keys."""
    key = key.decode() if isinstance(key, bytes) else key
    if namespace is None:
        return key
    if key.startswith("mt:{"):
        return f"mt-{namespace}:{{{namespace}:{key[4:]}"
    if key.startswith("mt:"):
        return f"mt-{namespace}:{key[3:]}"
    raise ValueError(f"{key!r} is not one of matchtree's keys")


def plain_key(namespace: str, scanned: bytes) -> bytes:
    """Undoes `key_in`, for a key with a hash tag."""
    return b"mt:{" + scanned.removeprefix(key_in(namespace, "mt:{").encode())


def command_in(namespace: str, command: Command) -> Command:
    """Any other command than those named here has one key, and has it first."""
    if command[0] == "EVAL":
        first, end = 3, 3 + command[2]
    else:
        first, end = 1, len(command) if command[0] in _ALL_WORDS_ARE_KEYS else 2
    return (*command[:first], *[key_in(namespace, key) for key in command[first:end]], *command[end:])
