from dashboard.charts.palette import ENCODER_COLOURS, METHOD_COLOURS
from dashboard.charts.style import encode_series
from dashboard.labels import format_short_encoder_name
from fsl.config.encoder_registry import DEFAULT_ENCODER
from fsl.config.method_registry import METHODS
from fsl.config.tagger import TAGGER


def get_method_colours(methods):
    colour, _ = encode_series("method", "Method", METHOD_COLOURS, methods)
    scale = colour.to_dict()["scale"]
    return dict(zip(scale["domain"], scale["range"], strict=True))


def test_unknown_methods_get_distinct_colours():
    methods = [*METHOD_COLOURS, "py:first", "py:second", "future-method"]
    assert len(set(get_method_colours(methods).values())) == len(methods)


def test_reserved_colour_is_independent_of_other_methods():
    assert get_method_colours(["py:first", "dfsl"])["dfsl"] == METHOD_COLOURS["dfsl"]


def test_every_built_in_method_has_reserved_colour():
    assert {*METHODS, TAGGER} <= METHOD_COLOURS.keys()


def test_default_encoder_has_reserved_colour():
    assert DEFAULT_ENCODER in ENCODER_COLOURS


def test_short_encoder_name_keeps_every_part():
    assert format_short_encoder_name("hf:org/first@2+timm:org/second+texture") == "first@2+second+texture"
