"""Settings, read from `MATCHTREE_*` variables and overridden by flags."""

from pydantic_settings import BaseSettings, SettingsConfigDict

from matchtree.settings.http import HttpSettings
from matchtree.settings.serving import ServingSettings
from matchtree.settings.storage import StorageSettings
from matchtree.settings.training import TrainingSettings


class Settings(BaseSettings, StorageSettings, HttpSettings, ServingSettings, TrainingSettings):
    model_config = SettingsConfigDict(env_prefix="MATCHTREE_", env_ignore_empty=True)
