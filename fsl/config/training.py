"""The `[embedding]` and `[training]` sections."""

from typing import Literal

from pydantic import (
    Field,
)

from fsl.config.section import ConfigSection, Count, NonBooleanInt


class EmbeddingConfig(ConfigSection):
    precision: Literal["auto", "float32", "bfloat16"] = "auto"


class OptimizationConfig(ConfigSection):
    """The learning rate and stopping rule: `patience` consecutive validations without a lower loss end training."""

    learning_rate: float = Field(default=1e-3, gt=0, le=1)
    max_steps: Count = 60_000
    validate_every: Count = 500
    patience: Count = 5


class TrainingConfig(OptimizationConfig):
    batch_size: NonBooleanInt = Field(default=64, ge=2, le=4_096)
    features: NonBooleanInt = Field(default=2_048, ge=2, le=8_192)
    validation_clips: Count = 8_192
    seed: NonBooleanInt = 0
