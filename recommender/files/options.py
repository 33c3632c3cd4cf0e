"""Holds what a user can say about a file."""

from typing import Literal

from msgspec import Struct


class FileOptions(Struct, frozen=True, forbid_unknown_fields=True):
    """Says how to read a file, where the file itself does not tell."""

    columns: dict[str, str] = {}  # our name -> the file's
    ignore: tuple[str, ...] = ()  # globs over the file's names
    encoding: str = "utf-8-sig"
    timezone: str = "UTC"  # of times that state none
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
