"""Versions of the libraries whose releases can change a computed artifact."""

from functools import cache
from importlib import metadata

NUMERICAL_LIBRARIES = (
    "av",
    "librosa",
    "numba",
    "numpy",
    "pandas",
    "pyloudnorm",
    "scikit-learn",
    "scipy",
    "soxr",
    "torch",
    "transformers",
)


@cache
def get_library_versions() -> dict[str, str]:
    """Return `MAJOR.MINOR` for each installed numerical library. Patch releases and build variants compare equal."""
    return {
        name: ".".join(distribution.version.split(".")[:2])
        for name in NUMERICAL_LIBRARIES
        for distribution in metadata.distributions(name=name)
    }
