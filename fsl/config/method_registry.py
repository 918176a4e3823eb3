"""Few-shot methods by name.

A module of `fsl.methods` registers its methods with a top-level literal, `REGISTRATION = {name: {field: value}}`,
whose fields are those of `MethodInfo`. It is parsed from the source, so that listing methods imports no torch.
"""

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from typing import cast

from fsl.config.tagger import TAGGER
from fsl.errors import format_suggestion

METHODS_PACKAGE = "fsl.methods"
CUSTOM_METHOD_PREFIX = "py:"
PREDICTIONS_PREFIX = "predictions:"
METHOD_MODULES_VARIABLE = "SHOTCALLER_METHOD_MODULES"
# Increment it when the array protocol changes the results of an unchanged module.
ARRAY_PROTOCOL_VERSION = 1


@dataclass(frozen=True)
class MethodInfo:
    """What the pipeline needs to know about a method without importing it."""

    # The module that implements it. Empty if this install does not have the method.
    module: str
    # Increment it when the method's results change, to invalidate cached ones.
    version: int
    # The config section with its options. Without one, they are in `method_options`.
    section: str | None = None
    # Whether it is fitted on the validation classes.
    fitted: bool = False
    # Whether fitting draws support sets from the base training clips.
    episodic: bool = False
    # Whether fitting depends on the support size and condition.
    per_cell: bool = True
    # Its base model: `full`, `half` (trained on half the base classes) or `softmax` (trained single-label).
    variant: str = "full"
    # Whether it retrains a trainable encoder.
    trains_encoder: bool = False
    # Whether a GPU accelerates it. If not, its cells run on the CPU workers.
    uses_gpu: bool = True
    # Whether its base-class scores are those of the base model.
    preserves_base: bool = False
    # Whether it reads unlabelled audio besides the support. `format_method_name` marks it.
    uses_unlabelled_audio: bool = False
    # Whether it applies its `input` setting itself, and so needs no classifier on the embeddings.
    selects_input: bool = False
    # Settings that replace those of its section, which another method also uses.
    overrides: Mapping[str, object] = field(default_factory=dict, hash=False)

    @property
    def is_recommendable(self) -> bool:
        """Whether it solves the complete task. The other variants are controls, or solve an easier one."""
        return self.variant == "full"


def discover_methods(package: str = METHODS_PACKAGE) -> Iterator[tuple[str, MethodInfo]]:
    """Yield the name and description of each method that a module of `package` registers, without importing it."""
    for path in sorted(files(package).iterdir(), key=lambda path: path.name):
        if not path.name.endswith(".py"):
            continue
        source = path.read_text(encoding="utf-8")
        if assignment := re.search(r"^REGISTRATION = ", source, re.MULTILINE):
            statement = cast(ast.Assign, ast.parse(source[assignment.start() :]).body[0])
            for name, fields in ast.literal_eval(statement.value).items():
                yield name, MethodInfo(f"{package}.{path.name.removesuffix('.py')}", **fields)


METHODS = dict(discover_methods())
# The method that scores each variant's base model alone.
BASE_METHODS = {"full": "base", "half": "base-half", "softmax": "base-softmax"}


def is_custom_method(name: str) -> bool:
    """Return whether `name` has the form `py:MODULE`."""
    return bool(re.fullmatch(rf"{CUSTOM_METHOD_PREFIX}\w+(\.\w+)*", name)) and not name.endswith(".py")


def get_predictions_path(name: str) -> Path | None:
    """Return FILE if `name` has the form `predictions:FILE`."""
    location = name.removeprefix(PREDICTIONS_PREFIX)
    return Path(location) if location and location != name else None


def resolve_method_path(name: str, resolve_path: Callable[[str], Path]) -> str:
    """Return `name`, with the FILE of `predictions:FILE` replaced by the absolute path from `resolve_path`."""
    path = get_predictions_path(name)
    return f"{PREDICTIONS_PREFIX}{resolve_path(name.removeprefix(PREDICTIONS_PREFIX))}" if path else name


def format_method_name(name: str) -> str:
    """Return the name to display, which states whether the method uses unlabelled audio."""
    return f"{name} (uses unlabelled audio)" if get_method_info(name).uses_unlabelled_audio else name


def get_method_info(name: str) -> MethodInfo:
    """Describe any method that a stored run may name, including one from a later release."""
    if name in METHODS:
        return METHODS[name]
    if name == TAGGER:
        # It has stages of its own, so it is not one of `METHODS`, which score clips.
        return MethodInfo("fsl.tagging.episodes", version=1, uses_unlabelled_audio=True)
    if is_custom_method(name):
        return MethodInfo(name.removeprefix(CUSTOM_METHOD_PREFIX), ARRAY_PROTOCOL_VERSION, fitted=True, uses_gpu=False)
    if get_predictions_path(name):
        return MethodInfo(f"{METHODS_PACKAGE}.predictions", version=1, uses_gpu=False)
    return MethodInfo(module="", version=0)


def check_method_name(name: str) -> str:
    """Return `name` if this install can run it. Otherwise raise a `ValueError` that continues the word "methods"."""
    if name in METHODS or name == TAGGER or is_custom_method(name) or get_predictions_path(name):
        return name
    module = name.removeprefix(CUSTOM_METHOD_PREFIX).removesuffix(".py").rpartition("/")[2]
    if name.endswith(".py") or name.startswith(CUSTOM_METHOD_PREFIX):
        example = module if module.isidentifier() else "my_method"
        raise ValueError(f"can't include '{name}'. Name an importable module and no path, as in 'py:{example}'.")
    suggestion = format_suggestion(name, [*METHODS, TAGGER, "py:MODULE", "predictions:FILE"])
    raise ValueError(f"can't include '{name}'. {suggestion}")
