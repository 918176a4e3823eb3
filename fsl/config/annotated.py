"""The defaults of an `annotated` source, and the settings that it excludes."""

from collections.abc import Sequence

from fsl.config.mix import DRAWN_MIX_SETTINGS, MixConfig
from fsl.config.source import SourceConfig

FIRST_N = "first-n"
ANNOTATED_PROTOCOLS = ("disjoint", FIRST_N)
# These `[mix]` settings apply to recordings too, and are derived from the data by default.
ANNOTATED_MIX: dict[str, object] = {"clip_seconds": "auto", "time_expansion": "auto"}


def check_annotated_settings(source: SourceConfig, mix: MixConfig, protocols: Sequence[str]) -> None:
    """Raise `ValueError` for a setting that has no meaning with the kind of `source`."""
    if source.kind != "annotated":
        if FIRST_N in protocols:
            raise ValueError(f"the protocol '{FIRST_N}' needs annotated recordings. Use the preset 'annotated'")
        return
    if len(protocols) > 1 or protocols[0] not in ANNOTATED_PROTOCOLS:
        raise ValueError(
            f"evaluation.protocols={list(protocols)} can't be used on annotated recordings. "
            f"Use either 'disjoint' or '{FIRST_N}'"
        )
    for name in (*DRAWN_MIX_SETTINGS, "unmixed", "renderer"):
        if name not in ANNOTATED_MIX and getattr(mix, name) != getattr(MixConfig(), name):
            raise ValueError(f"mix.{name} can't be set: annotated recordings are not mixed")
