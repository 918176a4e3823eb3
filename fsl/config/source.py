"""The `[source]` and `[classes]` sections."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    model_validator,
)

from fsl.config.section import ClassChoice, ClassChoiceOrZero, ConfigSection, NonBooleanInt


class SourceConfig(ConfigSection):
    kind: Literal["folder", "demo", "esc50", "fsd50k", "fsd-mix", "audioset", "annotated"] = "folder"
    root: Path | None = None
    url: str | None = None
    tables: Path | None = None
    # The recordings of an `annotated` source, if its tables do not locate them.
    audio: Path | None = None
    # The directory level below `root` whose names are the classes, from 1. None infers it from the layout.
    class_depth: Annotated[NonBooleanInt, Field(ge=1, le=32)] | None = None
    # The audio channel to read, from 1. None combines all channels.
    channel: Annotated[NonBooleanInt, Field(ge=1, le=1_024)] | None = None
    # Whether segments and duplicates of one recording are inferred, and kept in one split.
    group_recordings: bool = True

    @model_validator(mode="after")
    def _validate_root(self) -> Self:
        if self.kind == "folder" and self.root is None:
            raise ValueError("needs source.root: a directory with a subdirectory for each class, or a manifest")
        if self.kind == "audioset" and self.root is None:
            raise ValueError("needs source.root: the directory that contains your AudioSet clips")
        if self.kind == "annotated" and self.root is None:
            raise ValueError("needs source.root: a CSV, Raven or Audacity table of annotations, or a directory of them")
        if self.kind != "annotated" and self.audio is not None:
            raise ValueError(f"sets audio, which needs kind='annotated', not '{self.kind}'")
        if self.kind == "demo" and self.root is not None:
            raise ValueError(
                "has kind='demo', which synthesizes its audio. To read source.root, set source.kind=folder"
            )
        return self


def add_legacy_source_settings(stored_config: Mapping[str, object]) -> dict[str, object]:
    """Return `stored_config`, a finished run's, with grouping disabled if the run predates `source.group_recordings`.

    The other kinds of source have their own recording ids, so the setting has no effect on them.
    """
    config, source = dict(stored_config), stored_config.get("source")
    if isinstance(source, dict) and source.get("kind") == "folder":
        config["source"] = {"group_recordings": False} | source
    return config


class ClassesConfig(ConfigSection):
    base: ClassChoice = None
    novel_val: ClassChoiceOrZero = None
    novel_test: ClassChoice = None
    seed: NonBooleanInt = 0
    # With several folds, the test classes are those of `fold`, which counts from 1. A study sets both.
    folds: NonBooleanInt = Field(default=1, ge=1, le=1_000)
    fold: NonBooleanInt = Field(default=1, ge=1, le=1_000)

    @model_validator(mode="after")
    def _validate_fold(self) -> Self:
        if self.fold > self.folds:
            raise ValueError(f"has fold={self.fold}, which must be at most classes.folds={self.folds}")
        return self
