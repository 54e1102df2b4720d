"""Settings, read from `MATCHTREE_*` variables and overridden by flags."""

from pydantic_settings import BaseSettings, SettingsConfigDict

from matchtree_core.schema.settings.http import HttpSettings
from matchtree_core.schema.settings.kafka import KafkaSettings
from matchtree_core.schema.settings.serving import ServingSettings
from matchtree_core.schema.settings.storage import StorageSettings
from matchtree_core.schema.settings.training import TrainingSettings


class Settings(BaseSettings, StorageSettings, HttpSettings, ServingSettings, TrainingSettings, KafkaSettings):
    model_config = SettingsConfigDict(env_prefix="MATCHTREE_", env_ignore_empty=True)
