"""Shards in the bucket or the shared data folder, from which other machines read them one at a time."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields

from safetensors.numpy import load, save

from matchtree_core.schema.errors import UnavailableError
from matchtree_core.schema.settings import Settings
from matchtree_core.storage.blobs.folder import data_folder
from matchtree_trainer.data.timeline import Timeline

_FOLDER = "shards"


@dataclass(frozen=True)
class SharedShard:
    name: str
    sha256: str

    def read(self, settings: Settings) -> Timeline:
        """By this machine's own settings, since it may mount the folder elsewhere."""
        folder = data_folder(settings, _FOLDER)
        try:
            content = folder.read(self.name)
        except FileNotFoundError:
            raise UnavailableError(
                f"This machine finds no shard at {folder.root}/{self.name}. Give all machines the same "
                "MATCHTREE_DATA_URL or a shared MATCHTREE_DATA_DIR, and the same MATCHTREE_NAMESPACE."
            ) from None
        if hashlib.sha256(content).hexdigest() != self.sha256:
            raise UnavailableError(f"The shard {folder.root}/{self.name} fails its checksum.")
        return Timeline(**load(content), rest=())


@contextmanager
def shared_shards(timeline: Timeline, settings: Settings) -> Iterator[list[SharedShard]]:
    """All but the first. For the holder of the training lease: what a killed run left goes first."""
    folder, run = data_folder(settings, _FOLDER), uuid.uuid4().hex

    def written(number: int) -> SharedShard:
        shard = timeline.shard(number)
        content = save(
            {each.name: getattr(shard, each.name) for each in fields(shard) if each.name != "rest"}
        )
        folder.create(name := f"{run}/{number}.safetensors", content)
        return SharedShard(name, hashlib.sha256(content).hexdigest())

    for earlier in folder.names(""):
        folder.remove(earlier)
    try:
        yield [written(number + 1) for number in range(len(timeline.rest))]
    finally:
        with suppress(UnavailableError):  # The next run removes them.
            folder.remove(run)
