"""Creating a `Method` from a module that implements the array protocol or the tensor protocol."""

import importlib
from functools import partial

from fsl.config.method_registry import MethodInfo
from fsl.config.methods import MethodConfig
from fsl.errors import ShotcallerError
from fsl.evaluation.support import Episodes
from fsl.methods.array_adapter import create_array_learner, tune_array_method
from fsl.methods.array_protocol import ArrayMethod
from fsl.methods.base import FitResult
from fsl.methods.configuration import ConfigurableMethod
from fsl.methods.context import MethodContext
from fsl.methods.method import LoadedMethod, Method
from fsl.methods.parameters import MethodOptions, MethodParameters
from fsl.methods.predictions import create_predictions_learner
from fsl.methods.predictions_file import PredictionsFile
from fsl.methods.user_source import UserSource


def load_builtin_method(name: str, info: MethodInfo, options: MethodOptions) -> LoadedMethod:
    """Import the module of `info`, which implements the built-in method `name` with either protocol."""
    module = importlib.import_module(info.module)
    if not hasattr(module, "create_learner"):
        return _adapt_array_method(ArrayMethod.from_module(name, module))
    if isinstance(options, dict) and options:
        raise ShotcallerError(f"method_options.{name} sets {list(options)}, but {name} has no hyperparameters.")
    fit = getattr(module, "fit_method", _skip_fitting)
    method = Method(fit, module.create_learner, getattr(module, "fit_defaults", None))
    return ConfigurableMethod(method, info) if isinstance(options, MethodConfig) else method


def load_custom_method(name: str, source: UserSource) -> Method:
    """Import a user's module. It must implement the array protocol: the tensor protocol exposes query labels."""
    return _adapt_array_method(ArrayMethod.from_module(name, source.import_module(), source.module))


def load_predictions_method(file: PredictionsFile) -> Method:
    """Return the method whose scores are those in `file`."""
    return Method(_skip_fitting, partial(create_predictions_learner, file))


def _adapt_array_method(method: ArrayMethod) -> Method:
    return Method(partial(tune_array_method, method), partial(create_array_learner, method))


def _skip_fitting(context: MethodContext, parameters: MethodParameters, validation: Episodes) -> FitResult:
    return FitResult({})
