"""Lets imports write in many short transactions, out of sight, and appear in one.

Raw SQL is kept for planner hints (CROSS JOIN and `+ 0`) and for bulk look-ups by id.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import compress
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

from recommender.errors import Unavailable
from recommender.store import article_contents, catalogue, tables
from recommender.store.archive import archive_index
from recommender.store.catalogue import ArticleVersion
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session
from recommender.store.erasure.id_set import IdSet
from recommender.store.log import imports
from recommender.store.log.impression_log import Impression, OutcomeRow
from recommender.store.tables import article_versions, batches, catalogue_changes

LOCK = "import"  # archiving and erasure take it too, as each counts on the others leaving old rows alone
PUT_AT_ONCE = 10_000  # articles, which one transaction stores in a fraction of a second
_ROWS_PER_DELETE = 5000
_STAGED = batches.c.epoch.is_(None) & (batches.c.staged == 1)

T = TypeVar("T")


class Stage:
    """Stands for one import's hidden work.

    `used` has the ids of the shared rows that its new impressions point at. Only those are stored, since a row that is
    skipped may be of a reader who has been erased.

    `again` gives afresh the import's versions of some articles, which others have changed since the `revision` at which
    it began.
    """

    def __init__(self, database: Database, change: int, revision: int) -> None:
        self.database, self.change, self.revision, self.used = database, change, revision, IdSet()
        self.embedded: article_contents.Embedded | None = None
        self.again: Callable[[Session, set[str]], Sequence[ArticleVersion]] | None = None

    def needed(self, rows: Mapping[int, T]) -> dict[int, T]:
        """Return those of these shared rows that are `used`."""
        return dict(compress(rows.items(), self.used.has(list(rows))))

    def write(self) -> AbstractContextManager[Session]:
        """Give one of the import's short transactions."""
        return steps.write(self.database)

    def put(self, versions: Sequence[ArticleVersion]) -> int:
        """Add those of the articles that differ from the catalogue's, and return how many did."""
        self.embedded = article_contents.first_embedded((one.content for one in versions), self.embedded)
        with self.database.read() as session:
            new = catalogue.changed(session, versions)
        with self.write() as session:
            catalogue.add(session, self.change, new)
        return len(new)

    def catch_up(self, session: Session) -> None:
        """Stage again the articles that others have changed, in the transaction that then reveals the import."""
        if self.again is None:
            return
        session.lock("catalogue")
        if overtaken := catalogue.changed_since(session, self.revision):
            catalogue.withdraw(session, self.change, list(overtaken))
            versions = self.again(session, overtaken)
            self.embedded = article_contents.first_embedded((one.content for one in versions), self.embedded)
            catalogue.add(session, self.change, catalogue.changed(session, versions))


class Known(NamedTuple):
    """Describes an impression that is in the log already."""

    reward: float | None  # None if no outcome has been reported
    batch_time: float | None  # its batch's `last_shown`; None in the archive


class KnownImpressions:
    """Finds the impressions that are in the log already, for chunks that come in order of time."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._files: dict[int, Callable[[str, str], dict[str, float | None]]] = {}

    def between(self, first: Impression, last: Impression) -> dict[str, Known]:
        """Return those from one impression to another. Ids begin with their time, so that is one short index range."""
        sql = """SELECT i.id, (SELECT reward FROM outcomes WHERE impression = i.id), b.last_shown
            FROM impressions i CROSS JOIN batches b WHERE i.id BETWEEN :first AND :last AND b.id = i.batch"""
        with self._database.read() as session:
            rows = session.run(sql, first=first.id, last=last.id)
            known = {name: Known(reward, time) for name, reward, time in rows}
            files = archive_index.around(session, first.shown_at, last.shown_at)
        if files:
            from recommender.store.archive import archived

            self._files = {one.id: self._files.get(one.id) or archived.outcomes_by_id(one) for one in files}
            for find in self._files.values():
                known |= {name: Known(reward, None) for name, reward in find(first.id, last.id).items()}
        return known


@contextmanager
def staged(database: Database, now: Callable[[], float], draft: imports.Draft | None = None) -> Iterator[Stage]:
    """Give a stage, whose work appears when the block ends well and is otherwise discarded.

    Imports take turns, so whatever is staged when one begins was left by one that was killed.

    An import of a log is listed with what its `draft` then says.
    """
    with database.exclusive(LOCK):
        discard(database)
        try:
            with database.write() as session:
                stage = Stage(database, catalogue.begin_change(session, now()), catalogue.revision(session))
            yield stage
            with database.write() as session:
                stage.catch_up(session)
                if session.scalar(sa.select(article_versions.c.id).filter_by(change=stage.change).limit(1)):
                    catalogue.publish(session, stage.change, now(), stage.embedded)
                else:
                    session.run(sa.delete(catalogue_changes).filter_by(id=stage.change))
                if draft:
                    imports.add(session, draft, _staged_batches(session), now())
                session.run(sa.update(batches).where(_STAGED).values(staged=0))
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
        stage.again = lambda _, ids: [one for one in latest if one.article_id in ids]
        pieces = [piece for piece in pieces if stage.put(piece)]
    for piece in pieces:
        with stage.write() as session:
            catalogue.mark_ended(session, stage.change, [one.article_id for one in piece])


def version_numbers(session: Session, change: int, article_ids: Sequence[str]) -> dict[str, int]:
    """Return the numbers of the versions that a change has for these articles."""
    sql = "SELECT article_id, id FROM article_versions WHERE change + 0 = :change AND article_id IN :ids"
    return dict(session.for_ids(sql, article_ids, change=change))


def discard(database: Database) -> None:
    """Delete all that is staged, in short transactions. The caller holds `LOCK`."""
    with database.read() as session:
        staged_batches = _staged_batches(session)
        changes = session.run(sa.select(catalogue_changes.c.id).filter_by(revision=None)).scalars().all()
    for batch in staged_batches:
        with steps.write(database) as session:
            for column in (tables.outcomes.c.batch, tables.impressions.c.batch, batches.c.id):
                session.run(sa.delete(column.table).where(column == batch))
    for change in changes:
        done = False
        while not done:
            with steps.write(database) as session:
                if done := not catalogue.discard(session, change, _ROWS_PER_DELETE):
                    session.run(sa.delete(catalogue_changes).filter_by(id=change))


def _staged_batches(session: Session) -> Sequence[int]:
    return session.run(sa.select(batches.c.id).where(_STAGED)).scalars().all()
