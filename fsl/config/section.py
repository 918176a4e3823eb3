"""The base classes and field types of the config's sections."""

from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
)

# The validation context of a config that is about to run. Without it, a config is treated as a stored run's,
# whose methods and method options may be unknown to this install.
NEW_EXPERIMENT = "new experiment"


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"should be a number, not {str(value).lower()}")
    return value


def parse_list(value: object) -> list[object]:
    """Parse `a`, `a,b` or `[a,b]`, which is a list after a shell has removed its quotes. Wrap any other scalar."""
    if isinstance(value, str):
        return [item.strip(" '\"") for item in value.strip("[] ").split(",") if item.strip()]
    return list(value) if isinstance(value, list | tuple) else [value]


def _remove_duplicates[Item](items: tuple[Item, ...]) -> tuple[Item, ...]:
    if not items:
        raise ValueError("should have at least one item, not []")
    return tuple(dict.fromkeys(items))


def _parse_class_choice(value: object, minimum: int = 1) -> int | tuple[str, ...] | None:
    if value is None:
        return None
    if isinstance(value, list | tuple) or (isinstance(value, str) and not value.strip().isdecimal()):
        return _remove_duplicates(tuple(str(name).strip() for name in parse_list(value)))
    if isinstance(value, bool) or not isinstance(value, int | str) or int(value) < minimum:
        raise ValueError(f"should be a count of at least {minimum}, or a list of class names, not {value!r}")
    return int(value)


def _parse_class_choice_or_zero(value: object) -> int | tuple[str, ...] | None:
    return 0 if value in ([], ()) else _parse_class_choice(value, minimum=0)


type UniqueTuple[Item] = Annotated[tuple[Item, ...], BeforeValidator(parse_list), AfterValidator(_remove_duplicates)]
NonBooleanInt = Annotated[int, BeforeValidator(_reject_boolean)]
Count = Annotated[NonBooleanInt, Field(ge=1, le=1_000_000)]
ClassChoice = Annotated[int | tuple[str, ...] | None, BeforeValidator(_parse_class_choice)]
ClassChoiceOrZero = Annotated[int | tuple[str, ...] | None, BeforeValidator(_parse_class_choice_or_zero)]


class ConfigSection(BaseModel):
    """An immutable table of settings that rejects unknown keys and non-finite numbers."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class MethodSection(ConfigSection):
    """A built-in method's options. In a stored run, keys and values from another release are preserved as they are."""

    # `load_experiment` overrides this with "forbid".
    model_config = ConfigDict(extra="allow")

    @field_validator("*", mode="wrap")
    @classmethod
    def _preserve_stored_value(
        cls, value: object, handler: ValidatorFunctionWrapHandler, info: ValidationInfo
    ) -> object:
        try:
            return handler(value)
        except ValidationError:
            if info.context == NEW_EXPERIMENT:
                raise
            return tuple(value) if isinstance(value, list) else value
