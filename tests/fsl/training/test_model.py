import pytest

from fsl.training.model import BaseClassifier


def test_head_parameter_count_matches_paper():
    parameter_count = sum(parameter.numel() for parameter in BaseClassifier(512, 2_048, 59).head.parameters())
    assert parameter_count == pytest.approx(1e6, rel=0.06)
