"""Time a study of five values of a hyperparameter of `calibrated`, and one run. Each starts from an empty home.

The ratio is the study's time over the run's, so lower is better.
"""

import json
import tempfile
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from benchmarks.process_monitor import measure_command, measure_run
from fsl.runs.study import Study

SWEEP = "calibrated.base_penalty=0,0.25,0.5,0.75,1"


def add_options(parser: ArgumentParser) -> None:
    parser.add_argument("experiment", nargs="?", default="demo", help="a preset or a TOML file")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", dest="overrides")
    parser.add_argument("--sweep", default=SWEEP, metavar="KEY=A,B")


def run_benchmark(options: Namespace) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as directory:
        run = measure_run(options.experiment, options.overrides, Path(directory, "run"))
        set_options = [part for override in options.overrides for part in ("--set", override)]
        study = measure_command(
            "study", options.experiment, "--sweep", options.sweep, *set_options, "--json", home=Path(directory, "study")
        )
        # The runs after the first show what each further value costs.
        further_seconds: Counter[str] = Counter()
        for further_run in Study(Path(json.loads(study.stdout)["path"]), study.home).runs[1:]:
            further_seconds.update({stage["name"]: stage["seconds"] for stage in further_run.record["stages"]})
    return {
        "run_seconds": round(run.seconds, 1),
        "study_seconds": round(study.seconds, 1),
        "further_seconds_by_stage": {name: round(seconds, 1) for name, seconds in further_seconds.items()},
        "ratio": study.seconds / run.seconds,
    }
