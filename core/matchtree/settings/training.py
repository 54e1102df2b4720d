from pydantic import BaseModel, Field


class TrainingSettings(BaseModel):
    train_every_s: float = Field(3600, gt=0, description="Seconds between scheduled training runs.")
