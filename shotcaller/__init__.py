"""Few-shot, continual, multi-label audio classification.

Each public name is imported on first access, so that `import shotcaller` loads neither pandas nor torch.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fsl.errors import ShotcallerError
    from fsl.runs import Run
    from fsl.runs.study import Study
    from shotcaller.experiments import load_results, load_run, load_study, run_experiment, run_study
    from shotcaller.tagging import detect_events, score_detections, teach_class

__all__ = [
    "Run",
    "ShotcallerError",
    "Study",
    "detect_events",
    "load_results",
    "load_run",
    "load_study",
    "run_experiment",
    "run_study",
    "score_detections",
    "teach_class",
]

_DEFINING_MODULES = {
    "Run": "fsl.runs",
    "ShotcallerError": "fsl.errors",
    "Study": "fsl.runs.study",
    "detect_events": "shotcaller.tagging",
    "load_results": "shotcaller.experiments",
    "load_run": "shotcaller.experiments",
    "load_study": "shotcaller.experiments",
    "run_experiment": "shotcaller.experiments",
    "run_study": "shotcaller.experiments",
    "score_detections": "shotcaller.tagging",
    "teach_class": "shotcaller.tagging",
}

# A type checker that saw `__getattr__` would accept any misspelt name.
if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _DEFINING_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_DEFINING_MODULES[name]), name)


def __dir__() -> list[str]:
    return list(__all__)
