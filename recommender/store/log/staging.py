"""Imports write in many short transactions, out of sight, and appear in one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import compress
from typing import NamedTuple, TypeVar

from recommender.errors import Unavailable
from recommender.store import catalogue
from recommender.store.archive import archive_index
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.erasure.id_set import IdSet
from recommender.store.log.impression_log import Impression, OutcomeRow

LOCK = "import"  # archiving and erasure take it too, as each counts on the others leaving old rows alone
PUT_AT_ONCE = 10_000  # articles, which one transaction stores in a fraction of a second
_ROWS_PER_DELETE = 5000

T = TypeVar("T")


class Stage:
    """Stands for one import's hidden work.

    `used` has the ids of the shared rows that its new impressions point at. Only those are stored, since a row that is
    skipped may be of a reader who has been erased.
    """

    def __init__(self, database: Database, change: int) -> None:
        self.database, self.change, self.used = database, change, IdSet()

    def needed(self, rows: Mapping[int, T]) -> dict[int, T]:
        """Return those of these shared rows that are `used`."""
        return dict(compress(rows.items(), self.used.has(list(rows))))

    def write(self) -> AbstractContextManager[Session]:
        return steps.write(self.database)

    def put(self, versions: Sequence[ArticleVersion]) -> int:
        """Add those of the articles that differ from the catalogue's, and return how many did."""
        with self.database.read() as session:
            new = catalogue.changed(session, versions)
        with self.write() as session:
            catalogue.add(session, self.change, new)
        return len(new)


class Known(NamedTuple):
    """An impression that is in the log."""

    clicked: bool
    batch_time: float | None  # its batch's `last_shown`; None in the archive


class KnownImpressions:
    """Finds those that are in the log already, for chunks that come in order of time."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._files: dict[int, Callable[[str, str], dict[str, bool]]] = {}

    def between(self, first: Impression, last: Impression) -> dict[str, Known]:
        """Return those from one impression to another. Ids begin with their time, so that is one short index range."""
        sql = """SELECT i.id, EXISTS (SELECT 1 FROM outcomes WHERE impression = i.id), b.last_shown
            FROM impressions i CROSS JOIN batches b WHERE i.id BETWEEN :first AND :last AND b.id = i.batch"""
        with self._database.read() as session:
            rows = session.run(sql, first=first.id, last=last.id)
            known = {name: Known(bool(clicked), time) for name, clicked, time in rows}
            files = archive_index.around(session, first.shown_at, last.shown_at)
        if files:
            from recommender.store.archive import archived

            self._files = {one.id: self._files.get(one.id) or archived.impression_ids(one) for one in files}
            for find in self._files.values():
                known |= {name: Known(clicked, None) for name, clicked in find(first.id, last.id).items()}
        return known


@contextmanager
def staged(database: Database, now: Callable[[], float], digest: str | None = None) -> Iterator[Stage]:
    """Imports take turns, so whatever is staged when one begins was left by one that was killed.

    `digest` is recorded for `was_imported`.
    """
    with database.exclusive(LOCK):
        discard(database)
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
                discard(database)
            raise
        with database.read() as session:
            if session.postgresql:  # without fresh statistics the first refit is planned for empty tables
                session.run("ANALYZE batches, impressions, outcomes, article_versions, catalogue_changes")


def as_logged(session: Session, outcomes: Sequence[OutcomeRow]) -> list[OutcomeRow]:
    """Give outcomes the reader and the article that their impressions have now, which an erasure may have changed."""
    sql = """SELECT i.id, i.user_id, a.article_id FROM impressions i
        JOIN article_versions a ON a.id = i.article_version WHERE i.id IN :ids"""
    logged = {row.id: row for row in session.for_ids(sql, [one.impression for one in outcomes])}
    return [
        one._replace(user_id=row.user_id, article_id=row.article_id)
        for one in outcomes
        if (row := logged.get(one.impression))
    ]


def put_articles(database: Database, versions: Sequence[ArticleVersion], now: Callable[[], float]) -> None:
    """Put articles, all or none. Many are staged as an import is, so that serving goes on meanwhile."""
    if len(versions) <= PUT_AT_ONCE:
        with database.write() as session:
            catalogue.put(session, versions, now())
        return
    latest = list({one.article_id: one for one in versions}.values())
    pieces = [latest[start : start + steps.WRITTEN] for start in range(0, len(latest), steps.WRITTEN)]
    with staged(database, now) as stage:
        pieces = [piece for piece in pieces if stage.put(piece)]
    for piece in pieces:
        with stage.write() as session:
            catalogue.mark_ended(session, stage.change, [one.article_id for one in piece])


def was_imported(session: Session, digest: str) -> bool:
    return bool(session.scalar("SELECT 1 FROM imported_files WHERE digest = :digest", digest=digest))


def version_numbers(session: Session, change: int, article_ids: Sequence[str]) -> dict[str, int]:
    sql = "SELECT article_id, id FROM article_versions WHERE change + 0 = :change AND article_id IN :ids"
    return dict(session.for_ids(sql, article_ids, change=change))


def discard(database: Database) -> None:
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
