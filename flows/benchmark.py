"""The `benchmark` and `dataset` flows. Their parameters are flat, so that Prefect's UI shows a form."""

from prefect import flow

from flows.execution import execute_pipeline, parse_machine, record_invalid_parameters
from fsl.config.loading import load_experiment


@flow(name="benchmark")
def benchmark(
    experiment: str = "demo",
    overrides: list[str] = [],  # noqa: B006 (an optional list would make the form ask for a type first)
    home: str = "",
    workers: int = 0,
    device: str = "auto",
    scheduler: str = "",
) -> str:
    """Mix, embed, train and evaluate, and return the run's directory.

    Args:
        experiment: A preset's name, such as demo or esc50, or the path of a TOML file.
        overrides: Settings to override, each as KEY=VALUE, such as evaluation.episodes=20.
        home: The directory for artifacts and runs. Leave it empty for the worker's default.
        workers: The number of CPU processes, or 0 for one per core.
        device: auto, cpu, cuda or cuda:N.
        scheduler: The address of a Dask scheduler. Leave it empty to use this machine.
    """
    with record_invalid_parameters(home, name=experiment):
        config, machine = load_experiment(experiment, overrides), parse_machine(home, workers, device, scheduler)
    return str(execute_pipeline(config, machine).path)


@flow(name="dataset")
def dataset(
    experiment: str = "demo",
    overrides: list[str] = [],  # noqa: B006
    home: str = "",
    workers: int = 0,
    scheduler: str = "",
) -> str:
    """Download the sources and plan the soundscapes, for `shotcaller export` or a later benchmark.

    Args:
        experiment: A preset's name, such as demo or fsd50k, or the path of a TOML file.
        overrides: Settings to override, each as KEY=VALUE, such as mix.seed=3.
        home: The directory for artifacts and runs. Leave it empty for the worker's default.
        workers: The number of CPU processes, or 0 for one per core.
        scheduler: The address of a Dask scheduler. Leave it empty to use this machine.
    """
    with record_invalid_parameters(home, name=experiment):
        config, machine = load_experiment(experiment, overrides), parse_machine(home, workers, "cpu", scheduler)
    return str(execute_pipeline(config, machine, dataset_only=True).path)
