"""Takes an import out of readers' histories, and puts back what it displaced, as far as the log has that."""

from collections.abc import Iterable, Sequence
from itertools import compress

from recommender.bandit.readers.history import article_key
from recommender.runtime.clock import DAY
from recommender.store.engine import steps
from recommender.store.engine.database import Database
from recommender.store.erasure.id_set import IdSet
from recommender.store.log.readers import reader_digests
from recommender.store.readers import ignores, imported_clicks, merging
from recommender.store.undo.added import Added, Click

# A click has become a read of its own time, or of the import's if that was earlier. Or it has marked a page view.
_READ = "WHERE user_id = :reader AND article = :article AND clicked = 1"
_DELETE = f"""DELETE FROM reads {_READ} AND recorded_at >= :imported_at
    AND (read_at = :time OR read_at = recorded_at AND read_at < :time)"""
_UNMARK = f"UPDATE reads SET clicked = 0 {_READ} AND read_at BETWEEN :earliest AND :latest"


def delete_reads(added: Added, most: int) -> None:
    """Delete the reads that an import's clicks became, and then add its readers' other clicks again."""
    database, readers = added.database, IdSet()
    for clicks in added.clicks(own=True):
        heirs = _heirs(database, (reader for reader, _, _ in clicks))
        clicks += [(heir, article, time) for reader, article, time in clicks for heir in heirs.get(reader, ())]
        readers.add(reader_digests([reader for reader, _, _ in clicks]))
        _delete(database, clicks, added.listed.imported_at.timestamp() - 1e-3)
    for clicks in added.clicks(own=False) if most and len(readers.array()) else ():
        theirs = list(compress(clicks, readers.has(reader_digests([reader for reader, _, _ in clicks]))))
        merged = _heirs(database, (reader for reader, _, _ in theirs))
        imported_clicks.record(database, [one for one in theirs if one[0] not in merged], None, most)


def delete_ignores(added: Added, now: float, keep: bool) -> None:
    """Make again the ignores of the readers who may have some from an import. The caller holds their lock."""
    since = added.listed.imported_at.timestamp() - ignores.DAYS * DAY
    chunks = added.impressions() if added.period[1] >= since else ()
    readers = {reader for rows in chunks for reader, time in rows if reader is not None and time >= since}
    if readers := readers.union(*_heirs(added.database, readers).values()):
        ignores.fold_again(added.database, readers, added.batches, now, keep)


def _heirs(database: Database, user_ids: Iterable[str]) -> dict[str, set[str]]:
    with database.read() as session:
        return merging.heirs(session, set(user_ids))


def _delete(database: Database, clicks: Sequence[Click], imported_at: float) -> None:
    keys = sorted((reader, article_key(article), time) for reader, article, time in clicks)  # as `reads.add` locks them
    for start in range(0, len(keys), steps.WRITTEN):
        some = [
            {"reader": reader, "article": article, "time": time, "earliest": time - DAY, "latest": time + DAY}
            | {"imported_at": imported_at}
            for reader, article, time in keys[start : start + steps.WRITTEN]
        ]
        for sql in (_DELETE, _UNMARK):
            with steps.write(database) as session:
                session.run_each(sql, some)
