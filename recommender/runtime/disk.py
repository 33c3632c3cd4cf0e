"""Make sure that a file has reached the disk."""

import fcntl
import os
from contextlib import suppress


def sync(*paths: str | os.PathLike[str]) -> None:
    """Wait until the contents of files, or the names in folders, would survive a power cut."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if not _sync_drive(descriptor):
                os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _sync_drive(descriptor: int) -> bool:
    """Empty the drive's own cache too, which `fsync` on macOS does not. Return whether that could be done."""
    if command := getattr(fcntl, "F_FULLFSYNC", None):
        with suppress(OSError):  # some file systems, such as network shares, have only `fsync`
            fcntl.fcntl(descriptor, command)
            return True
    return False
