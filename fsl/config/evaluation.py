"""The `[support]` and `[evaluation]` sections."""

from typing import Annotated, Literal

from pydantic import (
    Field,
)

from fsl.config.section import ConfigSection, NonBooleanInt, UniqueTuple

Condition = Literal["mono", "poly", "mono-low-snr", "mono-high-snr", "any"]
ProtocolName = Literal["disjoint", "paper", "fixed", "first-n"]
CONDITIONS: tuple[Condition, ...] = ("mono", "any", "poly", "mono-low-snr", "mono-high-snr")


class SupportConfig(ConfigSection):
    sizes: UniqueTuple[Annotated[NonBooleanInt, Field(ge=1, le=1_000)]] = (5, 10, 20, 30)
    conditions: UniqueTuple[Condition] = CONDITIONS
    seed: NonBooleanInt = 0


class EvaluationConfig(ConfigSection):
    episodes: NonBooleanInt = Field(default=100, ge=1, le=10_000)
    validation_episodes: NonBooleanInt = Field(default=10, ge=1, le=1_000)
    protocols: UniqueTuple[ProtocolName] = ("disjoint",)
    # The number of equal groups in which the novel test classes are added. 0 evaluates no sessions.
    sessions: NonBooleanInt = Field(default=0, ge=0, le=100)
    seed: NonBooleanInt = 0
