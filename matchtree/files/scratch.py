"""The temporary folder that holds whatever grows with a file, so that memory does not."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

BATCH_ROWS = 50_000


@dataclass(frozen=True)
class Batches:
    """A table on disk, as a Parquet file for each batch of rows. It can be read any number of times."""

    files: list[Path]
    schema: pl.Schema
    height: int

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (self._scan([file]).collect() for file in self.files)

    def scan(self) -> pl.LazyFrame:
        return self._scan(self.files)

    def _scan(self, files: list[Path]) -> pl.LazyFrame:
        return pl.scan_parquet(files, schema=self.schema, missing_columns="insert", glob=False)


@dataclass(frozen=True)
class Scratch:
    folder: Path
    on_batch: Callable[[int], None]
    """Gets the number of rows kept so far, before each batch is written."""

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def keep(self, frames: Iterable[pl.DataFrame]) -> Batches:
        """Writes at least one frame to disk. A later frame may have further columns."""
        folder = self.new_folder()
        files = []
        schema = pl.Schema()
        height = 0
        for number, frame in enumerate(frames):
            self.on_batch(height)
            files.append(folder / f"{number}.parquet")
            filled = frame.select(each.name for each in frame if each.count()) if frame.height else frame
            filled.write_parquet(files[-1], compression="lz4", statistics=False)
            schema.update(frame.schema)
            height += frame.height
        return Batches(files, schema, height)

    def grouped(self, rows: pl.LazyFrame, group: pl.Expr) -> Iterator[pl.DataFrame]:
        """Yields the rows of each group, by ascending `group`. With no rows, it yields one empty frame."""
        folder = self.new_folder()
        target = pl.PartitionBy(folder, key={"group": group}, include_key=False)
        rows.sink_parquet(target, mkdir=True, compression="lz4", row_group_size=BATCH_ROWS // 10)
        groups = sorted(folder.iterdir(), key=lambda each: int(each.name.removeprefix("group=")))
        for each in groups:
            yield pl.read_parquet(sorted(each.iterdir()), glob=False).sort("row", maintain_order=True)
        if not groups:
            yield rows.clear().collect()
