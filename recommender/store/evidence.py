"""Reading the log for learning: each settled event once, in chunks."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import msgspec
import numpy as np

from recommender.clock import DAY
from recommender.features.attributes import Attributes
from recommender.features.counts import Events
from recommender.features.delays import Delays
from recommender.policies.training import CHUNK, Chunk, runs
from recommender.policies.tuning import Traffic
from recommender.store import catalogue
from recommender.store.database import Database, Session

_BATCHES_PER_PAGE = 100_000
_READERS = 2
_TIMED_CLICKS = 100_000

_REWARD_UNIT = 2**24  # rewards travel as whole numbers of these parts

_COLUMNS = ("i.profile", "i.article_version", "i.position", "i.age_seconds")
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
        sql = """INSERT INTO days (day, last_shown)
            SELECT day, max(last_shown) FROM batches WHERE epoch = :epoch AND size > 0 GROUP BY day
            ON CONFLICT (day) DO UPDATE SET last_shown = excluded.last_shown
            WHERE excluded.last_shown > days.last_shown"""
        session.run(sql, epoch=latest + 1)
        return latest + 1


def days(session: Session) -> tuple[np.ndarray, float]:
    """The UTC days that have had traffic, counted from 1970, and the time of the last settled impression in days."""
    rows = session.run("SELECT day, last_shown FROM days ORDER BY day").all()
    return np.array([row.day for row in rows], dtype=np.int64), rows[-1].last_shown / DAY if rows else 0.0


def click_delays(session: Session, now: float, known: Delays) -> Delays:
    """Learnt from the clicks on the latest impressions. Imported clicks have no time, and say nothing here."""
    sql = """
        SELECT coalesce(p.placement, ''), o.clicked_at - o.shown_at, o.shown_at
        FROM (SELECT * FROM outcomes ORDER BY batch DESC LIMIT :most) o
        CROSS JOIN impressions i LEFT JOIN profiles p ON p.id = i.profile
        WHERE i.id = o.impression AND o.clicked_at IS NOT NULL AND i.learn = 1"""
    rows = session.run(sql + _exclusions(session), most=_TIMED_CLICKS).all()
    if not rows:
        return known
    placements, delays, shown_at = map(np.array, zip(*rows, strict=True))
    return known.learnt(placements, delays, now - shown_at)


def any_young(session: Session) -> bool:
    return bool(session.scalar("SELECT 1 FROM batches WHERE epoch IS NULL AND staged = 0 LIMIT 1"))


def young(database: Database, delays: Delays, now: float, epoch: int) -> list[Chunk]:
    """The events that were not settled by an epoch. Each impression counts for the share of its clicks that is due."""
    if not delays.shares:
        return []
    with database.read() as session:
        sql = "SELECT id, size, last_shown, placement FROM batches WHERE {} AND staged = 0 AND size > 0"
        rows = session.run(
            f"{sql.format('epoch IS NULL')} UNION ALL {sql.format('epoch > :epoch')} ORDER BY 1", epoch=epoch
        ).all()
    if not rows:
        return []
    ids, sizes, shown_at, placements = map(np.array, zip(*rows, strict=True))
    share = np.zeros(len(ids))
    for placement in delays.shares.keys() & set(placements.tolist()):
        share[placements == placement] = delays.share(placement, now - shown_at[placements == placement])
    ids, sizes, shown_at, share = (one[share > 0] for one in (ids, sizes, shown_at, share))
    chunks = []
    for run in runs(sizes, CHUNK):
        events, batch = read_batches(database, ids[run])
        chunks.append(
            Chunk(replace(events, impressions=events.impressions * share[run][batch]), shown_at[run] / DAY, batch)
        )
    return chunks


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

    def __init__(self, database: Database, span: Span) -> None:
        self._database, self._span = database, span

    def events(self, first_day: int, chunk: int) -> Iterator[Chunk]:
        """The next chunks are read while the caller counts this one: the drivers do that without the GIL."""
        with ThreadPoolExecutor(_READERS) as readers:
            ahead: deque[tuple[Future[tuple[Events, np.ndarray]], np.ndarray]] = deque()
            chunks = self._chunks(first_day, chunk)
            while True:
                for ids, days in islice(chunks, _READERS + 1 - len(ahead)):
                    ahead.append((readers.submit(read_batches, self._database, ids), days))
                if not ahead:
                    return
                future, days = ahead.popleft()
                events, batch = future.result()
                if len(batch):
                    yield Chunk(events, days, batch)

    def _chunks(self, first_day: int, chunk: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        bounds, which = {**self._span._asdict(), "first_day": first_day}, f"{_IN_SPAN} AND day >= :first_day"
        with self._database.read() as session:
            first, last = session.run(f"SELECT min(id + 0), max(id + 0) FROM batches WHERE {which}", **bounds).one()
        for top in range(last, first - 1, -_BATCHES_PER_PAGE) if last else ():
            with self._database.read() as session:
                source, low = f"FROM batches WHERE id BETWEEN :low AND :top AND {which}", top - _BATCHES_PER_PAGE + 1
                ids, sizes, seconds = session.columns(
                    ("id", "size", "CAST(last_shown AS bigint)"), source, low=max(low, first), top=top, **bounds
                )
            order = np.argsort(-ids)
            for run in runs(sizes[order], chunk):
                yield ids[order[run][::-1]], seconds[order[run][::-1]] / DAY

    def profiles(self, ids: list[int]) -> list[Attributes]:
        with self._database.read() as session:
            found = dict(session.for_ids("SELECT id, attributes FROM profiles WHERE id IN :ids", ids))
        return [msgspec.json.decode(found.get(one, "{}")) for one in ids]

    def articles(self, versions: list[int]) -> list[tuple[str, Attributes]]:
        with self._database.read() as session:
            return catalogue.describe(session, versions)


def read_batches(database: Database, ids: np.ndarray) -> tuple[Events, np.ndarray]:
    """The events of some batches, and for each the index of its batch among the sorted `ids`."""
    reward = f"CAST(o.reward * {_REWARD_UNIT} AS bigint)"
    shown, rewarded = [], []
    with database.read() as session:
        wanted = "i.learn = 1 AND i.deferred = 0" + _exclusions(session)
        # A wide gap is skipped; the few strangers in a narrow one are read and dropped.
        for part in np.split(ids, np.flatnonzero(np.diff(ids) > 16) + 1):
            bounds = {"low": int(part[0]), "high": int(part[-1])}
            source = f"FROM impressions i WHERE i.batch BETWEEN :low AND :high AND {wanted}"
            shown.append(session.columns(("i.batch", *_COLUMNS), source, **bounds))
            source = (
                "FROM outcomes o CROSS JOIN impressions i WHERE o.batch BETWEEN :low AND :high AND i.id = o.impression"
            )
            rewarded.append(session.columns(("o.batch", *_COLUMNS, reward), f"{source} AND {wanted}", **bounds))
    batch, *columns = (np.concatenate([part[index] for part in shown + rewarded]) for index in range(1 + len(_COLUMNS)))
    rewards = np.concatenate([part[-1] for part in rewarded]) / _REWARD_UNIT
    count = len(batch) - len(rewards)
    columns += [np.append(np.ones(count), np.zeros(len(rewards))), np.append(np.zeros(count), rewards)]
    place = np.full(ids[-1] - ids[0] + 1, -1)
    place[ids - ids[0]] = np.arange(len(ids))
    index = place[batch - ids[0]]
    mine = slice(None) if index.min(initial=0) >= 0 else index >= 0
    return Events(*(column[mine] for column in columns)), index[mine]


def _exclusions(session: Session) -> str:
    return _NOT_EXCLUDED if session.scalar("SELECT count(*) FROM exclusions") else ""
