"""The experiment schema: every setting that affects a run's results, and no machine settings."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    ValidationInfo,
    model_validator,
)

from fsl.config.annotated import check_annotated_settings
from fsl.config.encoder_registry import DEFAULT_ENCODER, check_encoder_name, get_encoder_info, list_encoder_parts
from fsl.config.evaluation import EvaluationConfig, SupportConfig
from fsl.config.method_registry import METHODS, check_method_name, get_method_info
from fsl.config.methods import (
    CalibratedConfig,
    DfslConfig,
    LogisticConfig,
    MethodConfig,
    ProtonetConfig,
    RetrainConfig,
    SelfTrainingConfig,
    add_legacy_settings,
)
from fsl.config.mix import DRAWN_MIX_SETTINGS, MixConfig
from fsl.config.section import NEW_EXPERIMENT, ConfigSection, NonBooleanInt, UniqueTuple, parse_list
from fsl.config.source import ClassesConfig, SourceConfig, add_legacy_source_settings
from fsl.config.tagger import TAGGER
from fsl.config.training import EmbeddingConfig, TrainingConfig
from fsl.errors import format_suggestion


def _validate_method_name(name: str, info: ValidationInfo) -> str:
    return check_method_name(name) if info.context == NEW_EXPERIMENT else name


class Experiment(ConfigSection):
    """A complete config. Create one with `load_experiment`; `model_validate` is for the config of a stored run."""

    preset: str | None = None
    seed: NonBooleanInt = 0
    encoders: UniqueTuple[Annotated[str, AfterValidator(check_encoder_name)]] = (DEFAULT_ENCODER,)
    methods: UniqueTuple[Annotated[str, AfterValidator(_validate_method_name)]] = (
        "prototype",
        "dfsl",
        "logistic",
        "calibrated",
        "self-training",
    )
    # Hyperparameters of the methods that have no section, by method name: a value, or a list to tune over.
    method_options: dict[str, dict[str, JsonValue]] = Field(default_factory=dict)
    # A weights file or directory, by encoder name.
    weights: dict[str, Path] = Field(default_factory=dict)
    source: SourceConfig
    classes: ClassesConfig = ClassesConfig()
    mix: MixConfig = MixConfig()
    embedding: EmbeddingConfig = EmbeddingConfig()
    training: TrainingConfig = TrainingConfig()
    support: SupportConfig = SupportConfig()
    prototype: MethodConfig = MethodConfig()
    dfsl: DfslConfig = DfslConfig()
    logistic: LogisticConfig = LogisticConfig()
    calibrated: CalibratedConfig = CalibratedConfig()
    self_training: SelfTrainingConfig = SelfTrainingConfig()
    retrain: RetrainConfig = RetrainConfig()
    protonet: ProtonetConfig = ProtonetConfig()
    evaluation: EvaluationConfig = EvaluationConfig()

    @model_validator(mode="before")
    @classmethod
    def _propagate_seed(cls, raw_config: object) -> object:
        """Make the top-level seed the default for every section that has a `seed`."""
        if not isinstance(raw_config, dict):
            return raw_config
        seeded_config = {"source": {}, **raw_config}
        for name, field in cls.model_fields.items():
            section = raw_config.get(name, {})
            if "seed" in getattr(field.annotation, "model_fields", {}) and isinstance(section, dict):
                seeded_config[name] = {"seed": raw_config.get("seed", 0), **section}
        return seeded_config

    @model_validator(mode="before")
    @classmethod
    def _move_unknown_method_sections(cls, raw_config: object, info: ValidationInfo) -> object:
        """Move a stored run's method sections that this install lacks into `method_options`."""
        if info.context == NEW_EXPERIMENT or not isinstance(raw_config, dict):
            return raw_config
        method_names = {*METHODS, *map(str, parse_list(raw_config.get("methods", [])))}
        sections = {name: raw_config[name] for name in raw_config if name in method_names - cls.model_fields.keys()}
        options = raw_config.get("method_options", {})
        if not sections or not isinstance(options, dict):
            return raw_config
        remainder = {key: value for key, value in raw_config.items() if key not in sections}
        return remainder | {"method_options": options | sections}

    @model_validator(mode="before")
    @classmethod
    def _complete_stored_config(cls, raw_config: object, info: ValidationInfo) -> object:
        if info.context == NEW_EXPERIMENT or not isinstance(raw_config, dict):
            return raw_config
        return add_legacy_source_settings(add_legacy_settings(raw_config))

    @model_validator(mode="after")
    def _validate_method_options(self, info: ValidationInfo) -> Self:
        if info.context != NEW_EXPERIMENT:
            return self
        for name in self.method_options:
            if name == TAGGER:
                raise ValueError(f"method_options.{name} can't be set: that method uses the defaults of teach and tag")
            if section := get_method_info(name).section:
                raise ValueError(f"method_options.{name} can't be set: that method's options are in [{section}]")
            if name not in self.methods:
                suggestion = format_suggestion(name, self.methods)
                raise ValueError(f"method_options.{name} names no method of the experiment. {suggestion}")
        return self

    @model_validator(mode="after")
    def _validate_support_conditions(self) -> Self:
        if "poly" in self.support.conditions and self.mix.max_classes < 2:
            raise ValueError(
                f"the support condition 'poly' needs a mix.max_classes of at least 2, not {self.mix.max_classes}"
            )
        return self

    @model_validator(mode="after")
    def _validate_clip_kind(self) -> Self:
        protocols = self.evaluation.protocols
        check_annotated_settings(self.source, self.mix, protocols)
        if TAGGER in self.methods and self.source.kind != "annotated":
            raise ValueError(f"the method '{TAGGER}' needs annotated recordings. Use the preset 'annotated'")
        if "fixed" in protocols and len(protocols) > 1:
            raise ValueError(
                f"evaluation.protocols={list(protocols)}: 'fixed' uses different clips, and can't be combined"
            )
        if self.mix.unmixed:
            if any("snr" in condition for condition in self.support.conditions):
                raise ValueError("unmixed clips have no SNR. Set support.conditions to 'any'")
            if self.mix.renderer == "scaper" or self.source.kind == "fsd-mix":
                raise ValueError(
                    "mix.unmixed=true is incompatible with mix.renderer='scaper' and source.kind='fsd-mix'"
                )
        else:
            unmixed_only = [name for name in self.methods if get_method_info(name).variant == "softmax"]
            unmixed_only += [name for name in (*protocols, self.source.kind) if name in ("fixed", "audioset")]
            if unmixed_only:
                raise ValueError(f"'{unmixed_only[0]}' has no meaning on mixtures. Set mix.unmixed=true, or remove it")
        return self

    @model_validator(mode="after")
    def _validate_replay_settings(self) -> Self:
        if self.source.kind == "fsd-mix":
            if self.classes.base or self.classes.novel_val is not None or self.classes.novel_test:
                raise ValueError("[classes] can't be set: fsd-mix replays published soundscapes. Use fsd50k")
            if self.classes.folds > 1:
                raise ValueError("folds can't be used: fsd-mix replays published soundscapes. Use fsd50k")
            for name in DRAWN_MIX_SETTINGS:
                if getattr(self.mix, name) != getattr(MixConfig(), name):
                    raise ValueError(f"mix.{name} can't be set: fsd-mix replays published soundscapes. Use fsd50k")
        return self

    @model_validator(mode="after")
    def _validate_weights(self) -> Self:
        part_names = list_encoder_parts(self.encoders)
        for name in self.weights:
            if name not in part_names:
                raise ValueError(
                    f"weights.{name} names no encoder of the experiment. {format_suggestion(name, part_names)}"
                )
            if not get_encoder_info(name).takes_weights:
                raise ValueError(f"weights.{name} can't be set: that encoder takes no weights file")
        return self

    @property
    def name(self) -> str:
        return self.source.kind if self.preset is None else self.preset

    @property
    def draws_mixtures(self) -> bool:
        return self.source.kind not in ("fsd-mix", "annotated") and not self.mix.unmixed

    @property
    def clip_seconds(self) -> float:
        return self.mix.max_encoder_seconds

    @property
    def synthetic(self) -> bool:
        return self.source.kind == "demo"
