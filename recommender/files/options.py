"""What a user can say about a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class FileOptions:
    columns: Mapping[str, str] = field(default_factory=dict)  # our name -> the file's
    ignore: Sequence[str] = ()  # globs over the file's names
    encoding: str = "utf-8-sig"
    timezone: str = "UTC"  # of times that state none
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None
