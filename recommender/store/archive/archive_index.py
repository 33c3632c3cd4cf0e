"""Lists the archive's files. One that is not listed here is never read, and never removed unless we began it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields

import sqlalchemy as sa

from recommender.runtime.clock import DAY
from recommender.store.engine.database import Session
from recommender.store.tables import archive_files, batches, loose_files

_FILE = archive_files.c


@dataclass(frozen=True)
class ArchiveFile:
    """Describes a file of the archive, which holds impressions of one UTC day."""

    id: int
    folder: str
    name: str
    day: int  # from 1970
    impressions: int

    @property
    def url(self) -> str:
        """Return the file's path or URL."""
        return f"{self.folder}/{self.name}"


def files(session: Session, since: float | None = None, until: float | None = None) -> list[ArchiveFile]:
    """Return the files of the days that a period touches, both ends included, in order of time."""
    first, last = 0 if since is None else int(since // DAY), 2**31 - 1 if until is None else int(until // DAY)
    return _find(session, _FILE.day.between(first, last))


def around(session: Session, first: float, last: float) -> list[ArchiveFile]:
    """Return the files with impressions from about one time to another, both included."""
    days = _FILE.day.between(int((first - 1) // DAY), int((last + 1) // DAY))
    return _find(session, days, _FILE.first_shown < last + 1, _FILE.last_shown > first - 1)


def issued_at(impression_id: str) -> float | None:
    """Return the time that an id of ours begins with, to the millisecond, or None for any other id."""
    return int(impression_id[:12], 16) / 1000 if re.fullmatch("[0-9a-f]{32}", impression_id) else None


def of_impression(session: Session, impression_id: str) -> list[ArchiveFile]:
    """Return the files that could hold an impression."""
    return [] if (time := issued_at(impression_id)) is None else around(session, time, time)


def by_id(session: Session, ids: Sequence[int]) -> list[ArchiveFile]:
    """Return the files with these ids, in order of id."""
    wanted = set(ids)
    between = _FILE.id.between(min(wanted, default=0), max(wanted, default=0))  # as there may be too many ids to bind
    return sorted((file for file in _find(session, between) if file.id in wanted), key=lambda file: file.id)


def latest(session: Session) -> int:
    """Return a number that changes whenever batches move, since files are added one at a time."""
    return session.scalar(sa.select(sa.func.max(_FILE.id))) or 0


def add(session: Session, folder: str, name: str, shown: tuple[float, float], impressions: int) -> int:
    """List a file, and return its id. `shown` is the first and last time, within one UTC day."""
    forget_loose(session, f"{folder}/{name}")
    times = {"first_shown": shown[0], "last_shown": shown[1], "day": int(shown[0] // DAY)}
    return session.create("archive_files", folder=folder, name=name, **times, impressions=impressions)


def relocate(session: Session, file: ArchiveFile) -> None:
    """Store a file's new folder."""
    session.run(sa.update(archive_files).filter_by(id=file.id).values(folder=file.folder))


def rename(session: Session, file: ArchiveFile, name: str, impressions: int) -> None:
    """List another file of the same folder in a file's place."""
    forget_loose(session, f"{file.folder}/{name}")
    session.run(sa.update(archive_files).filter_by(id=file.id).values(name=name, impressions=impressions))


def abandon(session: Session, file: ArchiveFile) -> None:
    """Take a file off the list. Its batches stay, empty, since the latest epoch is read from them."""
    session.run(sa.update(batches).filter_by(day=file.day, file=file.id).values(file=None, size=0))
    session.run(sa.delete(archive_files).filter_by(id=file.id))


def note_loose(session: Session, url: str) -> None:
    """Note a file before it has any rows, so that it can be removed if its writer dies."""
    session.insert("loose_files", ["url"], [[url]], if_new=True)


def forget_loose(session: Session, url: str) -> None:
    """Drop the note of a file that has been finished or removed."""
    session.run(sa.delete(loose_files).filter_by(url=url))


def loose(session: Session) -> Sequence[str]:
    """Return the URLs of the files that were begun and never finished."""
    return session.run(sa.select(loose_files)).scalars().all()


def _find(session: Session, *conditions: sa.ColumnElement[bool]) -> list[ArchiveFile]:
    query = sa.select(*(_FILE[one.name] for one in fields(ArchiveFile))).where(*conditions).order_by("day", "id")
    return [ArchiveFile(*row) for row in session.run(query)]
