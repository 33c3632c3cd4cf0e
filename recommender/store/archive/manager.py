"""Moves old days to Parquet, and erases people from both places, for `Recommender.archive`.

The modules that need Arrow are imported when they are used, so that a server starts without them.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import TYPE_CHECKING

from recommender.errors import Conflict, InvalidInput, NotFound, RecommenderError, Unavailable, quoted
from recommender.records import check_id
from recommender.runtime.clock import DAY, moment, period
from recommender.settings import Settings
from recommender.store.archive import archive_index
from recommender.store.archive.archive_index import ArchiveFile
from recommender.store.engine.database import Database
from recommender.store.log import staging, tallies
from recommender.store.readers import ignores

if TYPE_CHECKING:
    from recommender.store.erasure.erasure import Erased

MOST_ERASED = 5000  # people in one call


@dataclass(frozen=True)
class Archived:
    """Says what one call of `Archive.move` moved, and what has to wait."""

    folder: str
    days: list[date]
    files: int
    impressions: int
    waiting: dict[date, str]  # days that are old enough and were not moved whole, and why


class Archive:
    """Manages the Parquet files that hold the old days of the log."""

    def __init__(
        self, database: Database, settings: Settings, now: Callable[[], float], settle: Callable[[], None]
    ) -> None:
        self._database, self._settings, self._now, self._settle = database, settings, now, settle
        self._erasing = threading.Lock()  # or each caller that waits would hold one of serving's connections

    def move(
        self, url: str | None = None, until: datetime | None = None, progress: Callable[[int, int], None] | None = None
    ) -> Archived:
        """Move the whole UTC days that are past the attribution horizon, and before `until`, to a folder or URL."""
        from recommender.store.archive import moving, shipping

        database, folder, end = self._database, self._folder(url), period(None, until)[1]
        horizon = self._now() - self._settings.attribution_days * DAY
        moved, waiting, sizes = [], {}, list[int]()
        with database.exclusive("archiving", wait=False):
            self._settle()
            for lock in (tallies.LOCK, ignores.LOCK):  # another process may have been counting
                with database.exclusive(lock):
                    pass
            self._settle()
            with database.exclusive(staging.LOCK):
                shipping.tidy(database)
            with database.read() as session:
                days = moving.days(session, int((horizon if end is None else min(horizon, end)) // DAY))
            for done, day in enumerate(days, 1):
                try:
                    self._move_day(day, folder, sizes.append)
                    moved.append(moment(day * DAY).date())
                except Conflict as error:
                    waiting[moment(day * DAY).date()] = str(error)
                if progress:
                    progress(done, len(days))
            if self.files():
                moving.delete_remains(database, self._now() - self._settings.recent_click_days * DAY)
        return Archived(folder, moved, len(sizes), sum(sizes), waiting)

    def files(self, since: datetime | None = None, until: datetime | None = None) -> list[ArchiveFile]:
        """Return the files of the days that a period touches, in order of time."""
        start, end = period(since, until)
        with self._database.read() as session:
            return archive_index.files(session, start, None if end is None else end - 1e-6)

    def article_version(self, impression_id: str) -> int | None:
        """Return the article version of an archived impression that we served."""
        with self._database.read() as session:
            files = archive_index.of_impression(session, impression_id)
        if not files:
            return None
        from recommender.store.archive import archived

        return archived.article_version(files, impression_id)

    def verify(self) -> list[ArchiveFile]:
        """Read all of every file. Raises `Unavailable` for those that are missing or damaged."""
        files = self.files()
        if faults := [fault for file in files if (fault := _fault(file))]:
            raise Unavailable("; ".join(faults[:10]) + f"; and {len(faults) - 10:,} more" * (len(faults) > 10))
        return files

    def relocate(self, url: str | None = None) -> list[ArchiveFile]:
        """Switch to each file that is whole in the place that the archive was copied to, and return those files."""
        folder = self._folder(url)
        with self._database.exclusive(staging.LOCK):
            found = [there for file in self.files() if not _fault(there := replace(file, folder=folder))]
            if not found:
                raise InvalidInput("holds none of the archive's files", "archive_url")
            with self._database.write() as session:
                for file in found:
                    archive_index.relocate(session, file)
        return found

    def abandon(self, name: str) -> ArchiveFile:
        """Go on without a file that is lost for good, given its name or URL. One that can be read is refused."""
        with self._database.exclusive("archiving", wait=False), self._database.exclusive(staging.LOCK):
            if not (file := next((one for one in self.files() if f"/{one.url}".endswith(f"/{name}")), None)):
                raise NotFound(f"the archive has no file {quoted(name)}")
            if not _fault(file):
                raise Conflict(f"{file.url} is whole")
            with self._database.write() as session:
                archive_index.abandon(session, file)
        return file

    def erase(self, *user_ids: str) -> "Erased":
        """Remove people from the database, the archive and the model versions. Many take about as long as one."""
        from recommender.store.erasure import erasure

        if not 1 <= len(user_ids) <= MOST_ERASED:
            raise InvalidInput(f"name from 1 to {MOST_ERASED:,} people", "user_id")
        checked = sorted({check_id(one, "user_id") for one in user_ids})
        with self._erasing:
            return erasure.erase(self._database, checked)

    def _move_day(self, day: int, folder: str, count: Callable[[int], None]) -> None:
        from recommender.store.archive import moving, shipping

        for part in moving.parts(self._database, day):
            with self._database.exclusive(staging.LOCK):
                try:
                    count(shipping.ship(self._database, part, folder, moving.groups(self._database, part.batches)))
                except BaseException:
                    with suppress(RecommenderError):
                        shipping.tidy(self._database)
                    raise
                shipping.tidy(self._database)

    def _folder(self, url: str | None) -> str:
        from recommender.store.archive import parquet

        if (url := self._settings.archive_url if url is None else url) is None:
            raise InvalidInput("name a folder or a URL, or set RECOMMENDER_ARCHIVE_URL", "archive_url")
        return parquet.folder(str(url))


def _fault(file: ArchiveFile) -> str | None:
    """Read all of a file, and return what is wrong with it, if anything is."""
    from recommender.store.archive import parquet

    try:
        for _ in parquet.groups(file):
            pass
    except Unavailable as error:
        return str(error)
    return None
