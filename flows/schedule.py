"""Validation of the nightly schedule. It does not import Prefect, so `serve` can run it before starting a server."""

import re
import zoneinfo
from collections.abc import Sequence
from datetime import datetime, timedelta

from fsl.config.loading import load_experiment, split_overrides
from fsl.config.schema import Experiment
from fsl.errors import ShotcallerError, format_suggestion


def parse_time_zone(name: str) -> zoneinfo.ZoneInfo:
    """Return the IANA time zone `name`, or raise `ShotcallerError` with the nearest valid name."""
    valid_names = sorted(zoneinfo.available_timezones())
    if name not in valid_names:
        raise ShotcallerError(f"There is no time zone '{name}'. {format_suggestion(name, valid_names)}")
    return zoneinfo.ZoneInfo(name)


def format_daily_cron(time: str) -> str:
    """Return the cron expression for every day at `time`, which is HH:MM."""
    match = re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)", time.strip())
    if not match:
        raise ShotcallerError(f"--at takes a time from 00:00 to 23:59, not '{time}'.")
    return f"{int(match[2])} {int(match[1])} * * *"


def is_superseded(scheduled: datetime, now: datetime) -> bool:
    """Return whether the run after the one at `scheduled` is due at `now`. Prefect starts all overdue runs at once."""
    # In the schedule's time zone, adding a day preserves the wall-clock time across DST changes.
    return now >= scheduled + timedelta(days=1)


def load_nightly(name: str, overrides: Sequence[str], seed: int) -> Experiment:
    """Load the preset or TOML file `name` with `overrides`, and with `seed` as its `mix.seed`."""
    if any(override.partition("=")[0].strip() == "mix.seed" for override in split_overrides(overrides)):
        raise ShotcallerError("A nightly run takes mix.seed from its date, so it can't be set.")
    experiment = load_experiment(name, [*overrides, f"mix.seed={seed}"])
    if not experiment.draws_mixtures:
        raise ShotcallerError(
            f"The experiment '{name}' draws no mixtures of its own, so every night would be the same."
        )
    return experiment
