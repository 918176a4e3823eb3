"""The sections of the built-in methods."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from fsl.config.section import Count, MethodSection, NonBooleanInt, UniqueTuple
from fsl.config.training import OptimizationConfig

type InputChoice = Literal["features", "embeddings", "tuned"]
type ThresholdChoice = Literal["fixed", "tuned"]
NegativeCount = Annotated[NonBooleanInt, Field(ge=1, le=50_000)]
Alpha = Annotated[float, Field(ge=1e-3, le=1e4)]


class MethodConfig(MethodSection):
    """The settings of every built-in method that learns novel classes. `tuned` selects on the validation classes."""

    # `features` is the output of the base model's head, and `embeddings` the standardized output of the encoder.
    input: InputChoice = "features"
    # `fixed` is the probability 0.5.
    threshold: ThresholdChoice = "fixed"

    @property
    def needs_tuning(self) -> bool:
        return "tuned" in (self.input, self.threshold)


class DfslConfig(MethodConfig, OptimizationConfig):
    validate_every: Count = 100
    pseudo_novel_classes: NonBooleanInt = Field(default=5, ge=1, le=100)
    queries: NonBooleanInt = Field(default=100, ge=1, le=4_096)
    validation_queries: NonBooleanInt = Field(default=2_000, ge=100, le=50_000)
    # Whether the attention has the square matrix Q. Without it, the keys learn the same products with the support.
    query_matrix: bool = False


class LogisticConfig(MethodConfig):
    solver: Literal["batched", "scikit-learn"] = "batched"
    negatives: UniqueTuple[NegativeCount] = (10, 30, 100, 500, 1_000, 5_000)
    alpha: Alpha = 1.0
    # Whether each clip's vector is scaled to the same length.
    normalize: bool = False
    # Whether the support of an episode's other classes is added to the negatives.
    support_negatives: bool = False


class CalibratedConfig(MethodConfig):
    """The defaults were selected on ESC-50's validation classes."""

    input: InputChoice = "embeddings"
    threshold: ThresholdChoice = "tuned"
    reliability_power: float = Field(default=1.0, ge=0, le=4)
    # Keeps the reliability, a ratio of variances, finite where each recording has one clip.
    variance_floor: float = Field(default=0.02, ge=1e-6, le=1e3)
    shrinkage: float = Field(default=0.3, ge=1e-6, le=1e6)
    half_weight_variance: float = Field(default=0.3, ge=1e-6, le=1e6)
    min_direction_weight: float = Field(default=0.08, ge=0, le=1e6)
    dimensions: Count = 512
    whitening_clips: NonBooleanInt = Field(default=20_000, ge=10, le=1_000_000)
    cohort_shrinkage: float = Field(default=20.0, ge=1e-3, le=1e6)
    support_fraction: float = Field(default=0.4, ge=0, le=1)
    # Both were also selected on field mixtures and on real recordings, where base and novel sounds overlap.
    base_penalty: float = Field(default=0.2, ge=0, le=10)
    neighbor_penalty: float = Field(default=0.55, ge=0, le=10)
    temperature_scale: float = Field(default=0.5, ge=1e-3, le=100)


class SelfTrainingConfig(CalibratedConfig):
    matches: UniqueTuple[Annotated[NonBooleanInt, Field(ge=0, le=1_000)]] = (0, 10, 30, 100)
    rounds: NonBooleanInt = Field(default=2, ge=1, le=10)
    ridge: float = Field(default=0.25, ge=1e-3, le=1e6)
    unlabelled_clips: Count = 8_000


class RetrainConfig(MethodConfig):
    steps: UniqueTuple[Count] = (10, 20, 30, 50, 100, 300, 1_000)
    batch_size: NonBooleanInt = Field(default=64, ge=2, le=4_096)
    learning_rate: float = Field(default=1e-3, gt=0, le=1)


class ProtonetConfig(MethodConfig, OptimizationConfig):
    # `run` is the run's encoder. Another is trained from scratch instead, whatever the run's encoder is.
    encoder: Literal["run", "conv4", "pann"] = "run"
    validate_every: Count = 200
    ways: NonBooleanInt = Field(default=5, ge=2, le=100)
    shots: NonBooleanInt = Field(default=5, ge=1, le=100)
    queries: NonBooleanInt = Field(default=5, ge=1, le=100)
    validation_tasks: NonBooleanInt = Field(default=30, ge=1, le=10_000)


# What a stored run used if its config lacks the key, where that differs from the default.
LEGACY_SETTINGS: dict[str, dict[str, object]] = {
    "dfsl": {"query_matrix": True},
    "calibrated": {
        "shrinkage": 0.1,
        "half_weight_variance": 0.5,
        "dimensions": 1_000_000,
        "cohort_shrinkage": 1e6,
        "support_fraction": 0.0,
        "base_penalty": 0.75,
        "neighbor_penalty": 0.0,
    },
}


def add_legacy_settings(stored_config: Mapping[str, object]) -> dict[str, object]:
    """Return `stored_config`, a finished run's, with each key of `LEGACY_SETTINGS` that it lacks."""
    config = dict(stored_config)
    for name, settings in LEGACY_SETTINGS.items():
        if isinstance(section := config.get(name, {}), dict):
            config[name] = settings | section
    return config
