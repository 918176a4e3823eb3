"""The memory limit that a container or batch job sets through Linux control groups."""

import contextlib
from pathlib import Path

# By the controller field of /proc/self/cgroup, which is empty for cgroup v2: the mount point and the limit files.
MEMORY_CONTROLLERS = {
    "": ("sys/fs/cgroup", ("memory.max", "memory.high")),
    "memory": ("sys/fs/cgroup/memory", ("memory.limit_in_bytes",)),
}


def read_memory_limits(root: Path = Path("/")) -> list[int]:
    """Return the limits, in bytes, of this process's cgroup and its ancestors. `root` holds `proc` and `sys`."""
    try:
        memberships = [line.split(":", 2) for line in (root / "proc/self/cgroup").read_text().splitlines()]
    except OSError:
        return []
    limits = []
    for _, controller, group in memberships:
        mount_point, file_names = MEMORY_CONTROLLERS.get(controller, ("", ()))
        group_path = Path(group.lstrip("/"))
        for ancestor in (group_path, *group_path.parents):
            for file_name in file_names:
                # An unlimited group contains `max`, and a container does not mount its ancestors.
                with contextlib.suppress(OSError, ValueError):
                    limits.append(int((root / mount_point / ancestor / file_name).read_text()))
    return limits
