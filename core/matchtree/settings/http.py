from pydantic import BaseModel, Field


class HttpSettings(BaseModel):
    host: str = Field("127.0.0.1", description="Address to listen on.")
