from pathlib import Path

from pydantic import BaseModel, Field, SecretStr


class StorageSettings(BaseModel):
    redis_url: SecretStr | None = Field(
        None, description="Redis to use. Unset, matchtree runs its own in the data folder."
    )
    data_dir: Path = Field(Path("matchtree-data"), description="Holds the event log and the models.")
