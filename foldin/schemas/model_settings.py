"""The settings that give a generation its meaning. Changing one starts a new generation."""

from typing import Literal

from pydantic import BaseModel, Field


class ModelSettings(BaseModel):
    """`None` leaves a value for foldin to choose from the data."""

    loss: Literal["softmax", "logistic", "bpr", "warp", "warp-kos", "climf"] = "softmax"
    dim: int | None = Field(None, ge=2, le=512)
    epochs: int | None = Field(None, ge=1, le=1000)
    learning_rate: float | None = Field(None, gt=0, allow_inf_nan=False)
    l2: float | None = Field(None, ge=0, allow_inf_nan=False)
    temperature: float | None = Field(None, ge=0.02, le=1)  # of the softmax
    seed: int = Field(0, ge=0, lt=2**32)
