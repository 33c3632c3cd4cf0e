"""Writes readers' reads, and keeps only the latest of each reader.

Clicks wait for these statements and imports send millions of rows through them, so they are raw SQL.
"""

from collections.abc import Collection, Iterable, Sequence

from recommender.runtime.clock import DAY
from recommender.store.engine import steps
from recommender.store.engine.database import Database, Session

COLUMNS = ("user_id", "article", "article_id", "read_at", "recorded_at", "clicked")
# A plain tuple of `COLUMNS`, since the garbage collector's visits to named ones would slow a large load.
Row = tuple[str, int, str, float, float, int]

_ANEW = f"excluded.read_at > reads.read_at + {DAY}"
_TIMES = [f"{one} = CASE WHEN {_ANEW} THEN excluded.{one} ELSE reads.{one} END" for one in ("read_at", "recorded_at")]
_REPEATED = f"""ON CONFLICT (user_id, article) DO UPDATE SET clicked = excluded.clicked, {", ".join(_TIMES)}
    WHERE {_ANEW} OR excluded.clicked > reads.clicked AND excluded.read_at >= reads.read_at - {DAY}"""
_DELETE_OLDEST = """DELETE FROM reads WHERE user_id = :reader AND article IN (
    SELECT article FROM reads WHERE user_id = :reader ORDER BY read_at, recorded_at, article LIMIT :excess)"""


def known_articles(session: Session, article_ids: Collection[str]) -> set[str]:
    """Return those of the ids that the catalogue has ever had, be they retired, expired or unlisted now."""
    sql = f"""SELECT u.value FROM {session.each("ids")} WHERE (
        SELECT 1 FROM article_versions a WHERE a.article_id = u.value AND a.id > 0
            AND (SELECT revision FROM catalogue_changes c WHERE c.id = a.change) IS NOT NULL LIMIT 1) = 1"""
    return set(session.run(sql, ids=session.listed(article_ids)).scalars().all())


def add(session: Session, rows: Iterable[Row], most: int) -> None:
    """Store reads, and keep the latest `most` of each of their readers.

    Reads of one article within a day are one read, and the first stands. A click only marks it, as a page view can
    overtake its click. A read that is later still takes its place.
    """
    distinct: dict[tuple[str, int], Row] = {}
    for row in rows if most else ():
        first = distinct.setdefault(row[:2], row)
        if row[3] > first[3] + DAY:
            distinct[row[:2]] = row
        elif row[-1] > first[-1] and row[3] >= first[3] - DAY:
            distinct[row[:2]] = (*first[:-1], 1)
    # Sorted, as two transactions that insert the same keys in different orders would deadlock.
    if distinct and session.insert_or("reads", COLUMNS, sorted(distinct.values()), _REPEATED):
        _trim(session, list(dict.fromkeys(reader for reader, _ in distinct)), most)


def trim_all(database: Database, most: int) -> None:
    """Delete what a higher setting has left beyond each reader's latest `most` reads."""
    sql = """SELECT user_id, count(*) FROM reads WHERE user_id > :low AND user_id <= :high
        GROUP BY user_id HAVING count(*) > :most"""
    for bounds in steps.ranges(database, "reads", "user_id", ""):
        with database.read() as session:
            lengths = session.run(sql, most=most, **bounds).all()
        for readers in steps.by_weight(lengths):
            with steps.write(database) as session:
                _trim(session, readers, most)


def forget(database: Database, user_ids: Sequence[str]) -> None:
    """Delete all reads of these readers."""
    with database.read() as session:
        lengths = _lengths(session, user_ids, 0)
    for readers in steps.by_weight(lengths):
        with steps.write(database) as session:
            session.change_ids("DELETE FROM reads WHERE user_id IN :ids", readers)


def _trim(session: Session, user_ids: Sequence[str], most: int) -> None:
    if over := _lengths(session, user_ids, most):
        session.run_each(_DELETE_OLDEST, [{"reader": reader, "excess": length - most} for reader, length in over])


def _lengths(session: Session, user_ids: Sequence[str], above: int) -> list[tuple[str, int]]:
    """Return in order the readers who have more reads than `above`, each with how many."""
    length = "(SELECT count(*) FROM reads WHERE user_id = u.value)"
    sql = f"SELECT u.value, {length} FROM {session.each('users')} WHERE {length} > :above"
    return sorted(map(tuple, session.run(sql, users=session.listed(user_ids), above=above)))
