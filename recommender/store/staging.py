"""Imports write in many short transactions, out of sight, and appear in one."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from recommender.errors import Unavailable
from recommender.store import catalogue
from recommender.store.database import Database, Session

_PAUSE_SECONDS = 0.002  # lets a server that is polling for SQLite's lock have its turn
_ROWS_PER_DELETE = 5000


class Stage:
    def __init__(self, database: Database, change: int) -> None:
        self._database, self.change = database, change

    @contextmanager
    def write(self) -> Iterator[Session]:
        time.sleep(_PAUSE_SECONDS)
        with self._database.write() as session:
            yield session


@contextmanager
def staged(database: Database, now: Callable[[], float], digest: str | None = None) -> Iterator[Stage]:
    """Imports take turns, so whatever is staged when one begins was left by one that was killed.

    `digest` is recorded for `was_imported`.
    """
    with database.exclusive("import"):
        _discard(database)
        try:
            with database.write() as session:
                stage = Stage(database, catalogue.begin_change(session, now()))
            yield stage
            with database.write() as session:
                if session.scalar("SELECT 1 FROM article_versions WHERE change = :id LIMIT 1", id=stage.change):
                    catalogue.publish(session, stage.change, now())
                else:
                    session.run("DELETE FROM catalogue_changes WHERE id = :id", id=stage.change)
                session.run("UPDATE batches SET staged = 0 WHERE epoch IS NULL AND staged = 1")
                session.insert("imported_files", ["digest"], [[digest]] if digest else [], if_new=True)
        except BaseException:
            with suppress(Unavailable):
                _discard(database)
            raise
        with database.read() as session:
            if session.postgresql:  # without fresh statistics the first refit is planned for empty tables
                session.run("ANALYZE batches, impressions, outcomes, article_versions, catalogue_changes")


def was_imported(session: Session, digest: str) -> bool:
    return bool(session.scalar("SELECT 1 FROM imported_files WHERE digest = :digest", digest=digest))


def version_numbers(session: Session, change: int, article_ids: Sequence[str]) -> dict[str, int]:
    sql = "SELECT article_id, id FROM article_versions WHERE change + 0 = :change AND article_id IN :ids"
    return dict(session.for_ids(sql, article_ids, change=change))


def known_impressions(session: Session, first: str, last: str) -> dict[str, bool]:
    """Was each clicked? Ids begin with their time, so those of one chunk are one short range of the index."""
    sql = """SELECT id, EXISTS (SELECT 1 FROM outcomes WHERE impression = id)
        FROM impressions WHERE id BETWEEN :first AND :last"""
    return {row[0]: bool(row[1]) for row in session.run(sql, first=first, last=last)}


def _discard(database: Database) -> None:
    stage = Stage(database, 0)
    with database.read() as session:
        batches = session.run("SELECT id FROM batches WHERE epoch IS NULL AND staged = 1").scalars().all()
        changes = session.run("SELECT id FROM catalogue_changes WHERE revision IS NULL").scalars().all()
    for batch in batches:
        with stage.write() as session:
            for table, column in (("outcomes", "batch"), ("impressions", "batch"), ("batches", "id")):
                session.run(f"DELETE FROM {table} WHERE {column} = :batch", batch=batch)
    some = "SELECT id FROM article_versions WHERE change = :change LIMIT :most"
    for change in changes:
        done = False
        while not done:
            with stage.write() as session:
                result = session.run(
                    f"DELETE FROM article_versions WHERE id IN ({some})", change=change, most=_ROWS_PER_DELETE
                )
                if done := not result.rowcount:
                    session.run("DELETE FROM catalogue_changes WHERE id = :change", change=change)
