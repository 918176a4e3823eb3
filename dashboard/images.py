"""Conversion of charts to image files."""

import functools
import importlib.resources

import vl_convert

from dashboard.charts.style import ChartSpec

# Servers seldom have a font with Chinese, Japanese and Korean glyphs. This one has all three.
FALLBACK_FONT_PACKAGE = "noto_cjk_sans_jp_regular"
PNG_SCALE = 2


def render_svg(spec: ChartSpec) -> str:
    """Return the Vega-Lite chart `spec` as SVG. Its text is not converted to outlines."""
    _register_fallback_font()
    return vl_convert.vegalite_to_svg(spec)


def convert_svg(svg: str, extension: str) -> bytes:
    """Return `svg` in the format `extension`: `svg`, `png`, or `pdf`, which embeds the glyphs that it uses."""
    _register_fallback_font()
    if extension == "png":
        return vl_convert.svg_to_png(svg, scale=PNG_SCALE)
    return vl_convert.svg_to_pdf(svg) if extension == "pdf" else svg.encode()


@functools.cache
def _register_fallback_font() -> None:
    vl_convert.register_font_directory(str(importlib.resources.files(FALLBACK_FONT_PACKAGE)))
