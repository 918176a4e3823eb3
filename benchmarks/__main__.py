"""Run one benchmark. Its last line is JSON, whose `ratio` is the baseline's time over the product's, unless its
`--help` says otherwise.
"""

import argparse
import importlib
import json
import os
import sys

from fsl.errors import ShotcallerError

COMPARISON_NAMES = ("render", "openl3", "evaluate", "logistic", "pipeline", "gpu", "detection", "conv4")
BENCHMARK_NAMES = (
    *COMPARISON_NAMES,
    "scale",
    "commands",
    "dashboard",
    "calibration",
    "tagging",
    "review",
    "review_gain",
    "grouping",
    "study",
    "realism",
    "tagger_method",
)


def main() -> None:
    # Both implementations run single-threaded, unless a benchmark starts worker processes.
    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = "1"
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("name", choices=BENCHMARK_NAMES)
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see NAME --help")
    arguments = parser.parse_args()
    module = importlib.import_module(f"benchmarks.{arguments.name}")
    benchmark_parser = argparse.ArgumentParser(prog=f"{parser.prog} {arguments.name}", description=module.__doc__)
    module.add_options(benchmark_parser)
    try:
        result = module.run_benchmark(benchmark_parser.parse_args(arguments.options))
    except ShotcallerError as error:
        sys.exit(f"error: {error}")
    print(json.dumps({"name": arguments.name, **result}))
    if not result.get("agrees", True):
        sys.exit(f"error: benchmark {arguments.name!r} returned agrees=false: its output differs from the baseline")


if __name__ == "__main__":
    main()
