"""Assigning classes to the base, novel validation and novel test roles."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence

from fsl.config.source import ClassesConfig
from fsl.core.seeding import compute_stable_id
from fsl.errors import ShotcallerError, format_suggestion
from fsl.sources.folds import assign_fold

# Test classes are drawn first, so that changing the other two counts leaves them as they are.
ROLES = ("novel_test", "novel_val", "base")
MIN_BASE_CLASSES = 2


def choose_classes(
    labels: Iterable[str], config: ClassesConfig, published: Mapping[str, Sequence[str]] | None = None
) -> dict[str, str]:
    """Return each chosen label's role: `base`, `novel-val` or `novel-test`.

    By default each novel role gets a fifth of the classes, and base gets the rest. If the source has
    `published` roles, those are the default, and a count chooses among a role's published classes.
    """
    shuffled_labels = sorted(set(labels), key=lambda label: compute_stable_id(config.seed, "class", label))
    choices = {role: getattr(config, role) for role in ROLES}
    roles: dict[str, str] = {}
    for role, choice in choices.items():
        for configured_name in choice if isinstance(choice, tuple) else ():
            name = unicodedata.normalize("NFC", configured_name)
            if name not in shuffled_labels:
                raise ShotcallerError(
                    f"classes.{role} names '{name}', which is not a class of this source. "
                    f"{format_suggestion(name, sorted(shuffled_labels))}"
                )
            if roles.setdefault(name, role) != role:
                raise ShotcallerError(f"'{name}' is in classes.{roles[name]} and classes.{role}. Keep one.")
    unassigned_labels = [label for label in shuffled_labels if label not in roles]
    counts = {role: choice for role, choice in choices.items() if not isinstance(choice, tuple)}
    if config.folds > 1:
        roles, unassigned_labels = assign_fold(shuffled_labels, roles, config)
        counts.pop("novel_test", None)
        published = None
    roles |= (
        _assign_published_roles(unassigned_labels, counts, published)
        if published
        else _assign_roles_by_count(unassigned_labels, counts, len(shuffled_labels))
    )
    if (base_count := list(roles.values()).count("base")) < MIN_BASE_CLASSES:
        raise ShotcallerError(f"classes.base needs at least {MIN_BASE_CLASSES} classes, but has {base_count}.")
    return {label: role.replace("_", "-") for label, role in roles.items()}


def _assign_roles_by_count(
    unassigned_labels: list[str], requested_counts: dict[str, int | None], class_count: int
) -> dict[str, str]:
    # Polyphonic support needs two novel classes.
    defaults = dict.fromkeys(ROLES, max(2 if class_count >= 6 else 1, class_count // 5)) | {"base": MIN_BASE_CLASSES}
    counts = {role: defaults[role] if count is None else count for role, count in requested_counts.items()}
    if (shortfall := sum(counts.values()) - len(unassigned_labels)) > 0:
        raise ShotcallerError(
            f"This experiment needs {class_count + shortfall} classes, but the source has {class_count}. "
            "Add classes, or lower the counts in [classes]."
        )
    roles: dict[str, str] = {}
    for role, count in counts.items():
        takes_remainder = role == "base" and requested_counts[role] is None
        remaining_labels = unassigned_labels[len(roles) :]
        roles |= dict.fromkeys(remaining_labels if takes_remainder else remaining_labels[:count], role)
    return roles


def _assign_published_roles(
    unassigned_labels: list[str], requested_counts: dict[str, int | None], published: Mapping[str, Sequence[str]]
) -> dict[str, str]:
    roles: dict[str, str] = {}
    for role, count in requested_counts.items():
        available = [label for label in unassigned_labels if label in published[role]]
        if count != 0 and len(available) < (count or 1):
            raise ShotcallerError(
                f"classes.{role} needs {count or 1} of the published classes, but the source has {len(available)}."
            )
        roles |= dict.fromkeys(available[:count], role)
    return roles


def split_base_classes(base: Sequence[str], seed: int) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Split `base` in two by `seed`: the classes that a half model trains on, and those held out from it."""
    if len(base) < 2 * MIN_BASE_CLASSES:
        raise ShotcallerError(
            f"The methods on half the base classes need at least {2 * MIN_BASE_CLASSES} of them, "
            f"but classes.base has {len(base)}."
        )
    shuffled_labels = sorted(base, key=lambda label: compute_stable_id(seed, "half", label))
    return tuple(sorted(shuffled_labels[len(base) // 2 :])), tuple(sorted(shuffled_labels[: len(base) // 2]))
