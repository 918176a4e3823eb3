"""Rendering the rows of a plan to audio, with either renderer."""

import importlib.util
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fsl.audio.reader import resample_audio
from fsl.config.mix import MixConfig
from fsl.errors import ShotcallerError
from fsl.mixing.plan import Plan
from fsl.mixing.rows import ClipRow, EventRow, SoundscapeRow, get_time_expansion
from fsl.sources.decoded_cache import SourceAudioReader
from fsl.store import schemas

if TYPE_CHECKING:
    from fsl.mixing.layers import LayerReader


class Renderer(Protocol):
    """Renders soundscapes at `rate` Hz."""

    rate: int

    def render_soundscape(self, soundscape: SoundscapeRow, events: Sequence[EventRow]) -> NDArray[np.float32]:
        """Return one soundscape as float32 within [-1, 1], from its row and its events' rows."""
        ...


@dataclass(frozen=True)
class RendererSpec:
    """The picklable parameters of a renderer: the catalog, source and decoded-cache directories, and `mix`."""

    catalog: Path
    root: Path
    banks: Path
    mix: MixConfig
    # `source.channel`, for decoding the original files again once the banks are pruned.
    channel: int | None = None

    @cached_property
    def sample_rate(self) -> int:
        """The rate in Hz at which the sources were decoded: `mix.rate` times the time expansion."""
        rates = schemas.CATALOG.read_rows(self.catalog, columns=["sample_rate"]).sample_rate.dropna()
        # Releases up to 0.2.0 had no time expansion, and stored no rate.
        return int(rates.iloc[0]) if len(rates) else self.mix.rate

    def open_sources(self) -> SourceAudioReader:
        """Read the catalog, and return a reader of its sources' audio."""
        catalog = schemas.CATALOG.read_rows(self.catalog)
        return SourceAudioReader(catalog, root=self.root, banks=self.banks, rate=self.sample_rate, channel=self.channel)


def require_renderer(name: str) -> None:
    """Raise if the renderer `name` needs a package that is not installed."""
    if name == "scaper" and not importlib.util.find_spec("scaper"):
        raise ShotcallerError(
            "mix.renderer=scaper needs the 'scaper' extra: install a C++ compiler and libsox-dev, then run\n"
            "`make scaper` in the checkout, or pip install '.[scaper]'. mix.renderer=fast needs neither."
        )


@lru_cache(maxsize=1)
def open_renderer(spec: RendererSpec) -> Renderer:
    """Return the renderer that `spec.mix.renderer` names. A process caches the last one."""
    if spec.mix.renderer == "scaper":
        from fsl.mixing.scaper import ScaperRenderer

        return ScaperRenderer(spec.open_sources(), spec.mix.seed)
    from fsl.mixing.fast import FastRenderer

    return FastRenderer(spec.open_sources(), spec.mix.seed)


@lru_cache(maxsize=1)
def open_layers(spec: RendererSpec) -> LayerReader:
    """Return the reader of the unmixed layers of `spec`. A process caches the last one."""
    from fsl.mixing.layers import LayerReader

    return LayerReader(spec.open_sources(), spec.mix.seed)


def iterate_soundscapes(plan: Plan) -> Iterator[tuple[SoundscapeRow, list[EventRow]]]:
    """Yield each soundscape row of `plan` with its event rows."""
    events: dict[int, list[EventRow]] = _group_by_soundscape(plan.events)
    for soundscape in plan.soundscapes.itertuples(index=False):
        yield soundscape, events[soundscape.soundscape_id]


def render_clips(renderer: Renderer, plan: Plan, rate: int) -> Iterator[NDArray[np.float32]]:
    """Yield each clip of `plan`, shape (samples,) at `rate` Hz, after any time expansion, in the order of its table."""
    clips: dict[int, list[ClipRow]] = _group_by_soundscape(plan.clips)
    for soundscape, events in iterate_soundscapes(plan):
        if soundscape_clips := clips[soundscape.soundscape_id]:
            audio = renderer.render_soundscape(soundscape, events)
            expanded_rate = renderer.rate // get_time_expansion(soundscape)
            for clip in soundscape_clips:
                yield resample_audio(slice_clip(audio, clip, renderer.rate), expanded_rate, rate)


def slice_clip(audio: NDArray[np.float32], clip: ClipRow, rate: int) -> NDArray[np.float32]:
    """Return a copy of the window `clip` of a soundscape's `audio` (samples,) at `rate` Hz."""
    length = round(clip.seconds * rate)
    # Rounding can put the end of the last window one sample after the soundscape's.
    start = max(0, min(round(clip.start * rate), len(audio) - length))
    return audio[start : start + length].copy()


def _group_by_soundscape(table: pd.DataFrame) -> dict[int, list[Any]]:
    groups = defaultdict(list)
    for row in table.itertuples(index=False):
        groups[row.soundscape_id].append(row)
    return groups
