"""Render one plan at 44.1 kHz with the fast renderer and with Scaper, on one core each.

The fast renderer's time includes decoding the sources, which a full run amortizes over far more soundscapes.
"""

import tempfile
from argparse import ArgumentParser, Namespace
from pathlib import Path

from benchmarks.audio_fixtures import add_sounds_option, decode_sources, write_synthetic_sounds
from benchmarks.synthetic_plans import make_plan
from benchmarks.timing import time_call
from fsl.mixing.fast import FastRenderer
from fsl.mixing.render import Renderer, iterate_soundscapes, require_renderer

SAMPLE_RATE = 44_100


def add_options(parser: ArgumentParser) -> None:
    add_sounds_option(parser)
    parser.add_argument("--soundscapes", type=int, default=400)


def run_benchmark(options: Namespace) -> dict[str, object]:
    require_renderer("scaper")
    from fsl.mixing.scaper import ScaperRenderer

    with tempfile.TemporaryDirectory() as temporary_directory:
        root = options.sounds or write_synthetic_sounds(Path(temporary_directory, "sounds"), SAMPLE_RATE)
        decoding_seconds, (catalog, sources) = time_call(
            lambda: decode_sources(root, Path(temporary_directory), SAMPLE_RATE)
        )
        rows = list(iterate_soundscapes(make_plan(catalog, options.soundscapes, rate=SAMPLE_RATE)[0]))

        def time_renderer(renderer: Renderer) -> float:
            renderer.render_soundscape(*rows[0])  # Loads the compiled code.
            return time_call(lambda: sum(len(renderer.render_soundscape(*row)) for row in rows))[0]

        product_seconds = time_renderer(FastRenderer(sources, 0))
        baseline_seconds = time_renderer(ScaperRenderer(sources, 0))
    return {
        "sounds": root.name if options.sounds else "synthetic",
        "soundscapes": len(rows),
        "decoding_seconds": decoding_seconds,
        "product_ms_per_soundscape": 1e3 * product_seconds / len(rows),
        "baseline_ms_per_soundscape": 1e3 * baseline_seconds / len(rows),
        "ratio_without_decoding": baseline_seconds / product_seconds,
        "ratio": baseline_seconds / (product_seconds + decoding_seconds),
    }
