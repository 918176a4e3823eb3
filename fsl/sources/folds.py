"""Cross-validation folds over classes."""

from collections.abc import Mapping, Sequence

from fsl.config.source import ClassesConfig
from fsl.errors import ShotcallerError


def assign_fold(
    shuffled_labels: Sequence[str], named_roles: Mapping[str, str], config: ClassesConfig
) -> tuple[dict[str, str], list[str]]:
    """Assign the test classes of fold `config.fold` of `config.folds`.

    The folds partition the classes named in `classes.novel_test`, or else every class that has no named role.

    Args:
        shuffled_labels: Every class of the source, in the order that `classes.seed` gives.
        named_roles: The role (`base`, `novel_val` or `novel_test`) of each class that `config` names.
        config: The `[classes]` section.

    Returns:
        The roles so far, and the unassigned classes. Those start with the next fold's test classes, so that the
        validation classes rotate too.
    """
    roles = {label: role for label, role in named_roles.items() if role != "novel_test"}
    candidates = [label for label in shuffled_labels if label not in roles]
    rotated = [label for label in candidates if label in named_roles] or candidates
    if len(rotated) < config.folds:
        raise ShotcallerError(
            f"{config.folds} folds need at least {config.folds} test classes, but there are {len(rotated)}. "
            "Use fewer folds, or name fewer classes in classes.base and classes.novel_val."
        )
    start, stop = (len(rotated) * index // config.folds for index in (config.fold - 1, config.fold))
    roles |= dict.fromkeys(rotated[start:stop], "novel_test")
    return roles, [label for label in dict.fromkeys([*rotated[stop:], *candidates]) if label not in roles]
