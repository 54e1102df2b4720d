import re
from pathlib import Path

from pydantic import BaseModel, Field, SecretStr, field_validator


class StorageSettings(BaseModel):
    redis_url: SecretStr | None = Field(
        None,
        description="Redis, Sentinel or any cluster node. Unset, matchtree runs its own in the data folder.",
    )
    data_dir: Path = Field(Path("matchtree-data"), description="Holds the event log and the models.")
    data_url: str | None = Field(
        None, description="`s3://bucket/prefix`, to keep the event log and the models there instead."
    )
    namespace: str | None = Field(
        None, description="Keeps this shop apart from others on the same Redis, data folder or bucket."
    )
    redis_timeout_s: float = Field(3, gt=0, description="Seconds to wait for Redis before answering 503.")
    history_events: int = Field(1000, ge=1, le=10_000, description="Newest events that Redis keeps per user.")
    user_tags: int = Field(1000, ge=1, le=10_000, description="Distinct tags counted per user.")
    user_ttl_days: float = Field(
        365, gt=0, le=36_500, description="Days after their last write that a user leaves Redis."
    )
    dedup_keys: int = Field(
        10_000,
        ge=1,
        le=100_000,
        description="Events per user still known as retries once out of the history.",
    )
    dedup_window_s: int = Field(86_400, ge=1, description="Seconds for which those events stay known.")
    max_backlog: int = Field(
        250_000, ge=1, description="Records that may wait for the log in one stream before writes get 503."
    )
    min_free_disk_mb: int = Field(
        32, ge=0, description="Writes get 503 while the data folder's disk has fewer megabytes free."
    )
    archive_every_s: float = Field(2, gt=0, description="Seconds between moves from Redis into the log.")
    compact_every_s: float = Field(
        60, gt=0, description="Seconds between passes that merge log files and remove erased and old events."
    )
    log_retention_days: float = Field(
        730, gt=0, le=36_500, description="Days after its arrival that an event leaves the log."
    )

    @property
    def local_dir(self) -> Path:
        """This namespace's part of the data folder. All local files go here, caches too."""
        return self.data_dir / self._subfolder

    @property
    def bucket_url(self) -> str | None:
        """This namespace's part of the bucket."""
        return self.data_url and f"{self.data_url}/{self._subfolder}".rstrip("/")

    @property
    def _subfolder(self) -> str:
        return f"namespaces/{self.namespace}" if self.namespace else ""

    @field_validator("namespace")
    @classmethod
    def _safe_in_keys_and_paths(cls, name: str | None) -> str | None:
        """Lower case only, since some file systems would take `Acme` for `acme`."""
        if name is not None and not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,39}", name):
            raise ValueError("it must be 1 to 40 of a-z, 0-9, _ and -, and begin with a letter or digit")
        return name

    @field_validator("data_url")
    @classmethod
    def _in_a_bucket(cls, url: str | None) -> str | None:
        if url is not None and not re.fullmatch(r"s3://[\w.-]+(/(?!\.+(/|$))[\w.=-]+)*/?", url):
            raise ValueError("it must look like s3://bucket/prefix, in letters, digits and . _ = -")
        return url and url.rstrip("/")
