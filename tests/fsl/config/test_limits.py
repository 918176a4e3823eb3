import pytest

from fsl.config.limits import check_limits
from fsl.config.loading import load_experiment
from fsl.errors import ShotcallerError


def test_check_limits_accepts_ten_times_paper_episodes():
    experiment = load_experiment("fsd50k", ["evaluation.episodes=1000"])
    assert check_limits(experiment, ["base"] * 300 + ["novel-test"] * 100) is None


@pytest.mark.parametrize(
    ("overrides", "novel_count", "message"),
    [
        ([], 2_000, "2,030 classes"),
        (["evaluation.episodes=10000"], 51, "510,000 episodes times novel classes"),
        (["evaluation.episodes=10000", "support.sizes=1000"], 15, "750,000,000 support clips"),
        ([f"support.sizes={list(range(1, 400))}"], 15, "9,975 cells"),
    ],
)
def test_check_limits_reports_exceeded_size(overrides, novel_count, message):
    with pytest.raises(ShotcallerError, match=message):
        check_limits(load_experiment("esc50", overrides), ["base"] * 30 + ["novel-test"] * novel_count)
