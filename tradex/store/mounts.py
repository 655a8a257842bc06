"""Whether a folder lies on another machine, where SQLite's locks and shared memory do not hold."""

from pathlib import Path

_REMOTE = (
    "nfs",
    "cifs",
    "smb",
    "afp",
    "webdav",
    "davfs",
    "sshfs",
    "9p",
    "ceph",
    "glusterfs",
    "lustre",
    "rclone",
    "s3fs",
)


def network_file_system(folder: Path) -> str | None:
    """The kind of network file system that the folder is on, if any."""
    folder = folder.resolve()
    if folder.stat().st_dev == Path(folder.anchor).stat().st_dev:
        return None
    import psutil

    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    kind = next((mounts[place] for place in (folder, *folder.parents) if place in mounts), "")
    return kind if kind.removeprefix("fuse.").startswith(_REMOTE) else None
