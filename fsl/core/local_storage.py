"""Local directories for data that can't be stored in a read-only or network home."""

import contextlib
import os
import stat
import sys
import tempfile
from pathlib import Path

NETWORK_FILE_SYSTEMS = frozenset(
    {"9p", "afpfs", "afs", "beegfs", "ceph", "cifs", "daos", "davfs", "fuse", "gfs2", "glusterfs", "gpfs", "lustre"}
    | {"nfs", "nfs4", "ocfs2", "panfs", "pvfs2", "smb3", "smbfs", "vboxsf", "virtiofs", "webdav", "wekafs"}
)


def is_on_network_file_system(path: Path) -> bool:
    """Return whether `path`, which need not exist, is on a network mount. FUSE mounts, such as sshfs, count."""
    import psutil

    file_systems = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    resolved_path = path.resolve()
    file_system = next(
        (file_systems[parent] for parent in (resolved_path, *resolved_path.parents) if parent in file_systems), ""
    )
    return file_system.partition(".")[0] in NETWORK_FILE_SYSTEMS and file_system != "fuse.fuse-overlayfs"


def is_writable_directory(path: Path) -> bool:
    """Return whether `path` is a writable directory, or can be created as one."""
    existing_ancestor = next(
        parent for parent in (path.absolute(), *path.absolute().parents) if os.path.lexists(parent)
    )
    return existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK | os.X_OK)


def get_private_directory() -> Path:
    """Return a local directory that only this user can access, and that is reused between runs where possible."""
    # /var/tmp survives a reboot.
    for parent in map(Path, filter(None, (os.environ.get("TMPDIR"), "/var/tmp", "/tmp"))):
        directory = parent / f"shotcaller-{os.getuid()}"
        with contextlib.suppress(OSError):
            if not is_on_network_file_system(parent):
                directory.mkdir(mode=0o700, exist_ok=True)
                # The name is predictable, so another user may have created it.
                status = directory.lstat()
                is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
                if stat.S_ISDIR(status.st_mode) and is_private and is_writable_directory(directory):
                    return directory
    return Path(tempfile.mkdtemp(prefix="shotcaller-"))


def redirect_if_read_only(variable: str, default: Path) -> None:
    """Set the environment `variable` to a private directory if its value, or else `default`, is not writable."""
    if not is_writable_directory(Path(os.path.expanduser(os.environ.get(variable) or default))):  # noqa: PTH111
        os.environ[variable] = str(get_private_directory() / default.name.lstrip("."))


def configure_numba_cache() -> None:
    """Give numba a writable cache directory. Without one, importing any `cache=True` function raises."""
    redirect_if_read_only("NUMBA_CACHE_DIR", Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "numba")
    if numba_config := sys.modules.get("numba.core.config"):
        numba_config.reload_config()
