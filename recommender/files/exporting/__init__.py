"""Writes the log as a file, for `Recommender.exports`. The modules that need Arrow are imported only then."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from recommender import limits
from recommender.errors import InvalidInput, quoted
from recommender.records import LATEST
from recommender.runtime.clock import period
from recommender.settings import Settings
from recommender.store.archive import archive_index
from recommender.store.engine.database import Database

FORMATS = ("csv", "parquet", "dsjson")
ACTIONS = 200
_SUFFIXES = {f".{name}": name for name in FORMATS} | {".pq": "parquet", ".json": "dsjson"}


@dataclass(frozen=True)
class Exported:
    """Says what an export holds, and what it left out."""

    format: str
    impressions: int
    unsettled: int  # among them; they may yet be clicked
    left_out: dict[str, int]  # of DSJSON, by the reason
    sampled: int  # lines of DSJSON that have only some of the eligible articles


class Exports:
    """Exports the log, from the database and the archive alike."""

    def __init__(self, database: Database, settings: Settings, now: Callable[[], float]) -> None:
        self._database, self._now = database, now

    def write(
        self,
        path: str | os.PathLike[str],
        format: str | None = None,
        *,
        since: datetime | None = None,
        until: datetime | None = None,
        actions: int = ACTIONS,
        progress: Callable[[int, int], None] | None = None,
    ) -> Exported:
        """Write the log of a period, whole or not at all. The name tells the format, and ends in .gz to be gzipped.

        `actions` is the most articles that a line of DSJSON lists.
        """
        from recommender.files import formats, writing
        from recommender.files.exporting import writers

        path, (start, end) = Path(path), period(since, until)
        if format is None and not (format := _SUFFIXES.get(formats.suffix(path))):
            raise InvalidInput(f"{path} does not end in .csv, .parquet or .dsjson, so name its --format")
        if format not in FORMATS:
            raise InvalidInput(f"{quoted(format)} is not one of {', '.join(FORMATS)}", "format")
        if type(actions) is not int or not 2 <= actions <= limits.OFFERED:
            raise InvalidInput(f"must be a whole number from 2 to {limits.OFFERED:,}", "actions")
        if format == "parquet" and path.suffix.lower() == ".gz":
            raise InvalidInput("Parquet is compressed already, and other programs cannot read it gzipped")
        self._check_not_ours(path)
        writing.check_place(path, [])
        times = max(start or 0, 0), LATEST.timestamp() if end is None else end, self._now()
        with self._database.exclusive("archiving"), writing.drafted(path) as draft:
            zipped = path.suffix.lower() == ".gz"
            return writers.write(self._database, draft, format, zipped, times, actions, progress or (lambda *_: None))

    def _check_not_ours(self, path: Path) -> None:
        """Refuse the log's own files: the database, those of SQLite and the locks beside it, and the archive."""
        own, target = self._database.path, path.resolve()
        beside = own and target.parent == own.parent and target.name.removeprefix(own.name) in ("-wal", "-shm")
        lock = own and target.parent == own.parent and target.name.startswith(own.name) and target.match("*-lock")
        if own and (beside or lock or (path.exists() and path.samefile(own))):
            raise InvalidInput(f"{path} is the database, or one of its files; write to another")
        with self._database.read() as session:
            files = archive_index.files(session)
        if any(target.is_relative_to(Path(one.folder).resolve() / one.name.partition("/")[0]) for one in files):
            raise InvalidInput(f"{path} is among the archive's files; write to another folder")
