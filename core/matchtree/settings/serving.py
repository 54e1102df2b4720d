from pydantic import BaseModel, Field


class ServingSettings(BaseModel):
    device: str = Field(
        "cpu", pattern=r"^(cpu|cuda(:\d+)?)$", description="Where models train and score: `cpu` or `cuda`."
    )
    beam: int = Field(
        400, ge=1, le=100_000, description="Nodes that the search keeps on each level; never fewer than k."
    )
