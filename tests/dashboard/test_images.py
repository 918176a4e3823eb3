import re

import pytest

from dashboard.images import convert_svg

pytestmark = pytest.mark.slow


def build_text_svg(text):
    attributes = 'xmlns="http://www.w3.org/2000/svg" width="60" height="30"'
    return f'<svg {attributes}><text y="20" font-family="sans-serif">{text}</text></svg>'


@pytest.mark.parametrize("names", [("鳥", "猫"), ("鸟", "虫"), ("새", "개"), ("とり", "ねこ"), ("ж", "ю")])
def test_png_distinguishes_non_latin_names(names):
    # Every missing glyph is the same box.
    first, second = (convert_svg(build_text_svg(name), "png") for name in names)
    assert first != second


def test_pdf_embeds_another_font_for_cjk_glyphs():
    latin_fonts, cjk_fonts = (
        set(re.findall(rb"/FontName /\w+\+(\S+)", convert_svg(build_text_svg(text), "pdf"))) for text in ("a", "鳥")
    )
    assert cjk_fonts - latin_fonts
