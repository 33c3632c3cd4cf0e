"""Reading the log for learning: each settled event once, in chunks."""

from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import numpy as np

from recommender.clock import DAY
from recommender.features.attributes import Attributes
from recommender.features.counts import Events
from recommender.policies.training import runs
from recommender.policies.tuning import Traffic
from recommender.store import catalogue
from recommender.store.database import Database, Session

_BATCHES_PER_PAGE = 100_000

_BATCH = np.dtype([("id", "i8"), ("size", "i8"), ("day", "i4")])
_EVENT = [("batch", "i8"), ("profile", "i8"), ("version", "i8"), ("position", "i4"), ("age", "i4")]
_COLUMNS = "i.profile, i.article_version, i.position, i.age_seconds"
_IN_SPAN = "epoch > :after AND epoch <= :until"
_NOT_EXCLUDED = """
    AND NOT EXISTS (SELECT 1 FROM exclusions x WHERE x.user_id = i.user_id AND {0})
    AND NOT EXISTS (SELECT 1 FROM exclusions x WHERE x.user_id IS NULL AND {0})
""".format("(x.since IS NULL OR i.shown_at >= x.since) AND (x.until IS NULL OR i.shown_at < x.until)")


class Span(NamedTuple):
    """The batches that were sealed after one epoch, up to and including another."""

    after: int
    until: int


def seal(database: Database, now: float) -> int:
    """Give the batches whose click window has closed the next epoch. Returns the latest epoch."""
    with database.write() as session:
        session.lock("epoch")
        latest = session.scalar("SELECT max(epoch) FROM batches") or 0
        sql = "UPDATE batches SET epoch = :epoch WHERE epoch IS NULL AND staged = 0 AND settles_at <= :now"
        if not session.run(sql, epoch=latest + 1, now=now).rowcount:
            return latest
        sql = "SELECT DISTINCT day FROM batches WHERE epoch = :epoch AND size > 0"
        session.run(f"INSERT INTO days {sql} ON CONFLICT DO NOTHING", epoch=latest + 1)
        return latest + 1


def days(session: Session) -> np.ndarray:
    """The UTC days that have had traffic, in order, counted from 1970."""
    return np.array(session.run("SELECT day FROM days ORDER BY day").scalars().all(), dtype=np.int64)


def size(session: Session, span: Span) -> int:
    return int(session.scalar(f"SELECT sum(size) FROM batches WHERE {_IN_SPAN}", **span._asdict()) or 0)


def traffic(session: Session, span: Span, least_lag: float) -> Traffic:
    """Over the last 24 hours that the log has."""
    settled = f"FROM batches WHERE {_IN_SPAN} AND size > 0"
    sql = f"""SELECT sum(size), count(*), min(first_shown), max(last_shown), max(id)
        {settled} AND last_shown > (SELECT max(last_shown) {settled}) - {DAY}"""
    impressions, batches, first, last, latest = session.run(sql, **span._asdict()).one()
    if not batches:
        return Traffic(0, least_lag, 0)
    sql = """SELECT avg(eligible_count), count(DISTINCT article_version)
        FROM (SELECT eligible_count, article_version FROM impressions
            WHERE batch <= :latest ORDER BY batch DESC LIMIT 20000) i"""
    eligible, seen = session.run(sql, latest=latest).one()
    epochs = session.scalar(
        f"SELECT count(DISTINCT epoch) {settled} AND last_shown >= :first", first=first, **span._asdict()
    )
    # Live traffic shows how often the jobs really run; an imported log comes in one epoch, and does not.
    lag = max(least_lag, (last - first) / (epochs - 1) if epochs > 2 else 0)
    return Traffic(float(impressions) / (last - first + lag), lag, float(eligible or seen))


class StoredLog:
    """The events of a span, without those that are excluded."""

    def __init__(self, session: Session, span: Span) -> None:
        self._session, self._span = session, span

    def events(self, first_day: int, chunk: int) -> Iterator[tuple[Events, np.ndarray]]:
        session, bounds = self._session, {**self._span._asdict(), "first_day": first_day}
        which = f"{_IN_SPAN} AND day >= :first_day"
        first, last = session.run(f"SELECT min(id + 0), max(id + 0) FROM batches WHERE {which}", **bounds).one()
        for top in range(last, first - 1, -_BATCHES_PER_PAGE) if last else ():
            sql = f"SELECT id, size, day FROM batches WHERE id BETWEEN :low AND :top AND {which} ORDER BY id DESC"
            page = session.array(sql, _BATCH, low=max(first, top - _BATCHES_PER_PAGE + 1), top=top, **bounds)
            for run in runs(page["size"], chunk):
                batches = page[run][::-1]
                events, batch = read_batches(session, batches["id"])
                if len(batch):
                    yield events, batches["day"][batch]

    def profiles(self, ids: list[int]) -> list[Attributes]:
        found = dict(self._session.for_ids("SELECT id, attributes FROM profiles WHERE id IN :ids", ids))
        return [msgspec.json.decode(found.get(one, "{}")) for one in ids]

    def articles(self, versions: list[int]) -> list[tuple[str, Attributes]]:
        return catalogue.describe(self._session, versions)


def read_batches(session: Session, ids: np.ndarray) -> tuple[Events, np.ndarray]:
    """The events of some batches, and for each the index of its batch among the sorted `ids`."""
    wanted = "i.learn = 1 AND i.deferred = 0" + _NOT_EXCLUDED * bool(session.scalar("SELECT count(*) FROM exclusions"))
    shown_sql = f"SELECT i.batch, {_COLUMNS} FROM impressions i WHERE i.batch BETWEEN :low AND :high AND {wanted}"
    rewarded_sql = f"""SELECT o.batch, {_COLUMNS}, o.reward FROM outcomes o CROSS JOIN impressions i
        WHERE o.batch BETWEEN :low AND :high AND i.id = o.impression AND {wanted}"""
    # A wide gap is skipped; the few strangers in a narrow one are read and dropped.
    ranges = [
        {"low": int(part[0]), "high": int(part[-1])} for part in np.split(ids, np.flatnonzero(np.diff(ids) > 16) + 1)
    ]
    shown, rewarded = (
        np.concatenate([session.array(sql, np.dtype(fields), **bounds) for bounds in ranges])
        for sql, fields in ((shown_sql, _EVENT), (rewarded_sql, [*_EVENT, ("reward", "f8")]))
    )
    batch, *columns = (np.concatenate([shown[name], rewarded[name]]) for name, _ in _EVENT)
    columns += [np.arange(len(batch)) < len(shown), np.append(np.zeros(len(shown)), rewarded["reward"])]
    index = np.searchsorted(ids, batch)
    mine = ids[index] == batch
    return Events(*(column[mine] for column in columns)), index[mine]
