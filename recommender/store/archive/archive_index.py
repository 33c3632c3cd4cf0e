"""Which files the archive has. One that is not listed here is never read, and never removed unless we began it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from recommender.runtime.clock import DAY
from recommender.store.engine.database import Session

_FILES = "SELECT id, folder, name, day, impressions FROM archive_files"


@dataclass(frozen=True)
class ArchiveFile:
    id: int
    folder: str
    name: str
    day: int  # from 1970
    impressions: int

    @property
    def url(self) -> str:
        return f"{self.folder}/{self.name}"


def files(session: Session, since: float | None = None, until: float | None = None) -> list[ArchiveFile]:
    """Those of the days that a period touches, both ends included, in order of time."""
    first, last = 0 if since is None else int(since // DAY), 2**31 - 1 if until is None else int(until // DAY)
    sql = f"{_FILES} WHERE day BETWEEN :first AND :last ORDER BY day, id"
    return [ArchiveFile(*row) for row in session.run(sql, first=first, last=last)]


def around(session: Session, first: float, last: float) -> list[ArchiveFile]:
    """Those with impressions from about one time to another, both included."""
    sql = f"""{_FILES} WHERE day BETWEEN :first_day AND :last_day
        AND first_shown < :last + 1 AND last_shown > :first - 1"""
    days = {"first_day": int((first - 1) // DAY), "last_day": int((last + 1) // DAY)}
    return [ArchiveFile(*row) for row in session.run(sql, first=first, last=last, **days)]


def issued_at(impression_id: str) -> float | None:
    """The time that an id of ours begins with, to the millisecond."""
    return int(impression_id[:12], 16) / 1000 if re.fullmatch("[0-9a-f]{32}", impression_id) else None


def of_impression(session: Session, impression_id: str) -> list[ArchiveFile]:
    """Those that could hold it."""
    return [] if (time := issued_at(impression_id)) is None else around(session, time, time)


def by_id(session: Session, ids: Sequence[int]) -> list[ArchiveFile]:
    return [ArchiveFile(*row) for row in session.for_ids(f"{_FILES} WHERE id IN :ids ORDER BY id", ids)]


def latest(session: Session) -> int:
    """Changes whenever batches move, since files are added one at a time."""
    return session.scalar("SELECT max(id) FROM archive_files") or 0


def add(session: Session, folder: str, name: str, shown: tuple[float, float], impressions: int) -> int:
    """`shown` is the first and last time, within one UTC day."""
    forget_loose(session, f"{folder}/{name}")
    times = {"first_shown": shown[0], "last_shown": shown[1], "day": int(shown[0] // DAY)}
    return session.create("archive_files", folder=folder, name=name, **times, impressions=impressions)


def relocate(session: Session, file: ArchiveFile) -> None:
    session.run("UPDATE archive_files SET folder = :folder WHERE id = :id", folder=file.folder, id=file.id)


def abandon(session: Session, file: ArchiveFile) -> None:
    """Its batches stay, empty, since the latest epoch is read from them."""
    session.run("UPDATE batches SET file = NULL, size = 0 WHERE day = :day AND file = :id", day=file.day, id=file.id)
    session.run("DELETE FROM archive_files WHERE id = :id", id=file.id)


def note_loose(session: Session, url: str) -> None:
    """Before a file has any rows, so that it can be removed if its writer dies."""
    session.insert("loose_files", ["url"], [[url]], if_new=True)


def forget_loose(session: Session, url: str) -> None:
    session.run("DELETE FROM loose_files WHERE url = :url", url=url)


def loose(session: Session) -> Sequence[str]:
    return session.run("SELECT url FROM loose_files").scalars().all()
