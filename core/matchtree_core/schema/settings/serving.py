from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field
from pydantic_settings import NoDecode

from matchtree_core.schema.fields import Name
from matchtree_core.schema.interest import IMPRESSION_TYPES
from matchtree_core.schema.records import DISLIKE, PURCHASE, RETURN
from matchtree_core.schema.settings.http import split_at_commas

DEFAULT_BATCH = 256
DEFAULT_BEAM = 400
"""Where neither the settings nor the model give one."""


def _with_the_default(types: tuple[str, ...]) -> tuple[str, ...]:
    for name in (DISLIKE, PURCHASE, RETURN):
        if name in types:
            raise ValueError(f"the type `{name}` has a meaning of its own")
    return tuple(dict.fromkeys((*IMPRESSION_TYPES, *types)))


_Types = Annotated[
    tuple[Name, ...], NoDecode, BeforeValidator(split_at_commas), AfterValidator(_with_the_default)
]


class ServingSettings(BaseModel):
    device: str = Field(
        "cpu", pattern=r"^(cpu|cuda(:\d+)?)$", description="Where models train and score: `cpu` or `cuda`."
    )
    beam: int | None = Field(
        None,
        ge=1,
        le=100_000,
        description="Nodes that the search keeps on each level; never fewer than k. "
        "Unset, what training measured for the model, or else 400.",
    )
    search_batch: int | None = Field(
        None,
        ge=0,
        le=4096,
        description="Most requests that are searched together, on the device. 0 searches each alone, "
        "on the CPU. Unset, 256 with `cuda` and 0 with `cpu`.",
    )
    snapshot_items: int = Field(
        200_000,
        ge=1,
        description="Items from which workers share a snapshot of the catalogue, and keep no copy each.",
    )
    impression_types: _Types = Field(
        IMPRESSION_TYPES,
        description="Event types that only say an item was shown, separated by commas. "
        "`impression` is always one.",
    )

    @property
    def batch_limit(self) -> int:
        """`search_batch`, or the device's default."""
        if self.search_batch is None:
            return 0 if self.device == "cpu" else DEFAULT_BATCH
        return self.search_batch
