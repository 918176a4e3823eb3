"""Resolving a method's name to its code, options and cache identity. This module imports no torch."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fsl.config.method_registry import (
    ARRAY_PROTOCOL_VERSION,
    METHOD_MODULES_VARIABLE,
    METHODS,
    MethodInfo,
    get_method_info,
    get_predictions_path,
    is_custom_method,
)
from fsl.config.methods import MethodConfig
from fsl.config.schema import Experiment
from fsl.errors import ShotcallerError
from fsl.files.hashing import compute_digest
from fsl.files.user_modules import check_module_allowed
from fsl.methods.parameters import MethodOptions
from fsl.methods.predictions_file import PredictionsFile
from fsl.methods.user_source import UserSource

if TYPE_CHECKING:
    from fsl.methods.method import LoadedMethod


@dataclass(frozen=True)
class MethodSpec:
    """A picklable description of a method, from which a worker loads it."""

    name: str
    info: MethodInfo
    # The method's config section, or else its entry in `method_options`. Pass it on in `MethodParameters`.
    options: MethodOptions = field(hash=False)
    # Set only for `py:MODULE`.
    source: UserSource | None = None
    # Set only for `predictions:FILE`.
    predictions: PredictionsFile | None = None

    @property
    def identity(self) -> str:
        """A digest of the name, version, user source and options, for cache keys. It depends on no path."""
        if self.predictions:
            return compute_digest(self.info.module, self.info.version, self.predictions.sha256, self.predictions.cells)
        source_digest = self.source.digest if self.source else None
        return compute_digest(self.name, self.info.version, ARRAY_PROTOCOL_VERSION, source_digest, self.options)

    @property
    def is_fitted(self) -> bool:
        """Whether it is fitted on the validation classes before it is evaluated."""
        return self.info.fitted or _needs_tuning(self.options)

    @property
    def is_fitted_per_cell(self) -> bool:
        """Whether its fit depends on the support size and condition."""
        return self.info.per_cell or _needs_tuning(self.options)

    def load_method(self) -> LoadedMethod:
        """Import the method's module, and torch."""
        from fsl.methods.loading import load_builtin_method, load_custom_method, load_predictions_method

        if self.predictions:
            return load_predictions_method(self.predictions)
        if self.source:
            return load_custom_method(self.name, self.source)
        return load_builtin_method(self.name, self.info, self.options)


def get_method_options(name: str, experiment: Experiment) -> MethodOptions:
    """Return the section of the method `name` with its overrides, or else its entry in `method_options`."""
    info = get_method_info(name)
    if not info.section:
        return experiment.method_options.get(name, {})
    section: MethodConfig = getattr(experiment, info.section)
    return section.model_copy(update=info.overrides)


def is_method_fitted(name: str, experiment: Experiment) -> bool:
    """Return `MethodSpec.is_fitted` of the method `name`, without reading its files."""
    return MethodSpec(name, get_method_info(name), get_method_options(name, experiment)).is_fitted


def _needs_tuning(options: MethodOptions) -> bool:
    return isinstance(options, MethodConfig) and options.needs_tuning


def resolve_method(name: str, experiment: Experiment, allowed_modules: Collection[str] = ()) -> MethodSpec:
    """Describe the method `name` as `experiment` configures it, without executing its code.

    Args:
        name: A built-in method's name, `py:MODULE` or `predictions:FILE`.
        experiment: The source of the method's options.
        allowed_modules: User modules that may run, in addition to those in `SHOTCALLER_METHOD_MODULES`.

    Raises:
        ShotcallerError: If the method is unknown, or its module is not allowed, is missing or has a syntax error.
    """
    info, options = get_method_info(name), get_method_options(name, experiment)
    if name in METHODS:
        return MethodSpec(name, info, options)
    if path := get_predictions_path(name):
        if options:
            raise ShotcallerError(f"method_options.{name} can't be set: a table of scores has no hyperparameters.")
        return MethodSpec(name, info, options, predictions=PredictionsFile.from_path(path, experiment))
    if not is_custom_method(name):
        raise ShotcallerError(f"This release has no method '{name}'. Upgrade Shotcaller, or remove it from methods.")
    check_module_allowed(info.module, prefix="py", variable=METHOD_MODULES_VARIABLE, allowed_modules=allowed_modules)
    return MethodSpec(name, info, options, UserSource.from_module_name(info.module))
