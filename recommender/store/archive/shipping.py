"""Writes the archive's files and switches to them. Every caller holds the lock of imports."""

import secrets
from collections.abc import Iterable

import pyarrow as pa

from recommender.runtime.clock import DAY, moment
from recommender.store.archive import archive_index, moving, parquet
from recommender.store.archive.archive_index import ArchiveFile
from recommender.store.archive.moving import Part
from recommender.store.engine.database import Database
from recommender.store.log import staging


def ship(database: Database, part: Part, folder: str, groups: Iterable[pa.Table]) -> int:
    """Write and verify a part's file, switch to it, and return how many impressions it holds."""
    name, impressions = write_new(database, folder, part.day, groups)
    moving.switch(database, part, folder, name, impressions)
    return impressions


def write_new(database: Database, folder: str, day: int, groups: Iterable[pa.Table]) -> tuple[str, int]:
    """Write and verify a file, which is loose until it is listed. Return its name and its number of impressions."""
    name = f"day={moment(day * DAY):%F}/{secrets.token_hex(8)}.parquet"
    parquet.begin(f"{folder}/{name}")  # first, or a place that cannot be reached could never be tidied either
    with database.write() as session:
        archive_index.note_loose(session, f"{folder}/{name}")
    return name, parquet.write(f"{folder}/{name}", groups)


def rewrite(database: Database, file: ArchiveFile, groups: Iterable[pa.Table]) -> None:
    """Replace a file under the same name, so that analysts never see a row twice and database backups still find it."""
    with database.write() as session:
        archive_index.note_loose(session, file.url + parquet.PART)
    parquet.write(file.url, groups)
    with database.write() as session:
        archive_index.forget_loose(session, file.url + parquet.PART)


def tidy(database: Database) -> None:
    """Delete the rows that have moved, and whatever was left half-written."""
    staging.discard(database)
    moving.delete_moved(database)
    with database.read() as session:
        loose = archive_index.loose(session)
    for url in loose:
        parquet.remove(url)
        with database.write() as session:
            archive_index.forget_loose(session, url)
