from datetime import date, datetime, timedelta

import pytest

from flows.schedule import format_daily_cron, is_superseded, load_nightly, parse_time_zone
from fsl.analysis.nightly_outliers import get_nightly_seed
from fsl.errors import ShotcallerError


def test_date_changes_only_mix_seed():
    first, second = (load_nightly("demo", ["seed=3"], get_nightly_seed(date(2027, 1, day))) for day in (4, 5))
    assert (first.mix.seed, second.mix.seed) == (20270104, 20270105)
    assert first.model_dump(exclude={"mix": {"seed"}}) == second.model_dump(exclude={"mix": {"seed"}})


def test_scheduled_run_is_superseded_when_next_is_due():
    # Daylight saving time starts in between, so the next run is due 23 hours later.
    scheduled = datetime(2027, 3, 27, 4, tzinfo=parse_time_zone("Europe/Paris"))
    scheduled_utc = scheduled.astimezone(parse_time_zone("UTC"))
    assert not is_superseded(scheduled, scheduled_utc + timedelta(hours=22, minutes=59))
    assert is_superseded(scheduled, scheduled_utc + timedelta(hours=23))


def test_time_is_formatted_as_daily_cron():
    assert format_daily_cron("2:05") == "5 2 * * *"


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (format_daily_cron, ["25:00"], "00:00 to 23:59"),
        (parse_time_zone, ["Europe/Pari"], "Did you mean 'Europe/Paris'"),
        (load_nightly, ["demo", ["mix.seed=1"], 0], "from its date"),
        (load_nightly, ["fsd-mix", [], 0], "every night would be the same"),
    ],
)
def test_invalid_schedule_setting_is_rejected(function, arguments, message):
    with pytest.raises(ShotcallerError, match=message):
        function(*arguments)
