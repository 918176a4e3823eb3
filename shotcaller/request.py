"""The description of a run that the command line and the Python API both build."""

from dataclasses import dataclass

from fsl.machine import Machine


@dataclass(frozen=True)
class RunRequest:
    """An experiment, and the machine settings to run it with.

    Attributes:
        experiment_name: A preset's name, or the path of a TOML file.
        overrides: Settings to override, each as `KEY=VALUE`.
        machine: The home, worker count, device and Dask scheduler.
        dataset_only: Whether to stop after planning the soundscapes.
        name: The user's name for the run.
    """

    experiment_name: str
    overrides: tuple[str, ...]
    machine: Machine
    dataset_only: bool = False
    name: str | None = None
