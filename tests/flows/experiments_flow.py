"""A flow of several experiments. It is apart from its tests, so that the subprocess imports no test library."""

from shotcaller.runner import run_local_flow


def run_experiments_flow(request):
    experiments, machine = request

    def add_label(label, details):
        details["label"] = label

    def execute_all(workers, allowed_modules):
        from flows.execution import execute_experiments

        return execute_experiments(experiments, machine, extend_details=add_label, workers=workers)

    parameters = {"labels": list(experiments)}
    return run_local_flow("several", parameters, execute_all, experiments=list(experiments.values()), machine=machine)
