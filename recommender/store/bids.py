"""The log of bids, and the queue of outcomes that have yet to be learnt. Writers hold the campaign's lock."""

from collections.abc import Sequence
from typing import NamedTuple

from recommender.runtime.clock import DAY
from recommender.store.engine.database import Session
from recommender.store.log import impression_log

_IDS_PER_DELETE = 5000
_OPEN = "campaign = :campaign AND settled = 0"


class BidRow(NamedTuple):
    id: str
    campaign: str
    request_id: str | None
    location: str
    policy: str
    bid: float
    bid_at: float
    settles_at: float
    day: int
    settled: int = 0
    reserved: int = 1
    clicked: int = 0
    outcome_at: float | None = None
    revenue: float | None = None


class PendingOutcome(NamedTuple):
    """A click without a trial corrects a miss."""

    location: str
    bid: float
    bid_at: float
    trials: int
    clicks: int
    revenue: float | None


_SELECT = f"SELECT {', '.join(BidRow._fields)} FROM bids"


def use_indexes(session: Session) -> None:
    """For this transaction. PostgreSQL keeps the plans that it made while the log was empty, which scan it whole."""
    if session.postgresql:
        session.run("SET LOCAL enable_seqscan = off")


def add(session: Session, rows: Sequence[BidRow]) -> None:
    session.insert("bids", BidRow._fields, rows)


def find(session: Session, ids: Sequence[str]) -> dict[str, BidRow]:
    return {row[0]: BidRow(*row) for row in session.for_ids(f"{_SELECT} WHERE id IN :ids", ids)}


def campaigns_of(session: Session, ids: Sequence[str]) -> dict[str, str]:
    return dict(session.for_ids("SELECT id, campaign FROM bids WHERE id IN :ids", ids))


def by_request(session: Session, campaign: str, request_ids: Sequence[str]) -> dict[str, BidRow]:
    sql = f"{_SELECT} WHERE campaign = :campaign AND request_id IS NOT NULL AND request_id IN :ids"
    return {row.request_id: BidRow(*row) for row in session.for_ids(sql, request_ids, campaign=campaign)}


def of_day(session: Session, campaign: str, day: int) -> list[BidRow]:
    """Return a day's bids, oldest first. Ids begin with the time, so their index finds the place to start."""
    sql = f"{_SELECT} WHERE id > :after AND campaign = :campaign AND day = :day ORDER BY id"
    after = next(impression_log.new_ids(max(day * DAY - 1, 0)))
    return [BidRow(*row) for row in session.run(sql, after=after, campaign=campaign, day=day).all()]


def settle(session: Session, rows: Sequence[BidRow]) -> None:
    """Store the outcomes of bids that are in the log."""
    if rows:  # as two statements for all of them, where an UPDATE would take one for each
        session.run("DELETE FROM bids WHERE id IN :ids", ids=[row.id for row in rows])
        add(session, rows)


def lapse(session: Session, campaign: str, now: float, release: bool, most: int) -> list[BidRow]:
    """Settle as misses the open bids whose window has closed."""
    sql = f"{_SELECT} WHERE {_OPEN} AND settles_at <= :now ORDER BY settles_at LIMIT :most"
    rows = [BidRow(*row) for row in session.run(sql, campaign=campaign, now=now, most=most).all()]
    if rows:
        sql = "UPDATE bids SET settled = 1, reserved = :reserved WHERE id IN :ids"
        session.run(sql, reserved=int(not release), ids=[row.id for row in rows])
    return rows


def add_lessons(session: Session, campaign: str, lessons: Sequence[PendingOutcome]) -> None:
    session.insert("bid_lessons", ("campaign", *PendingOutcome._fields), [(campaign, *one) for one in lessons])


def with_work(session: Session, now: float) -> list[str]:
    """The campaigns that have lessons waiting, or bids to lapse."""
    sql = """SELECT id FROM campaigns c WHERE EXISTS (SELECT 1 FROM bid_lessons WHERE campaign = c.id)
        OR EXISTS (SELECT 1 FROM bids WHERE campaign = c.id AND settled = 0 AND settles_at <= :now) ORDER BY id"""
    return list(session.run(sql, now=now).scalars())


def waiting(session: Session, campaign: str) -> tuple[int, int, float | None]:
    """How many lessons wait, how many bids are open, and when the first of those was made."""
    sql = f"""SELECT (SELECT count(*) FROM bid_lessons WHERE campaign = :campaign), count(*), min(bid_at)
        FROM bids WHERE {_OPEN}"""
    row = session.run(sql, campaign=campaign).one()
    return row[0], row[1], row[2]


def lessons(session: Session, campaign: str, before: float | None, most: int) -> dict[int, PendingOutcome]:
    """By id, in the order that they came. `before` bounds the time of the bid."""
    sql = f"""SELECT id, {", ".join(PendingOutcome._fields)} FROM bid_lessons
        WHERE campaign = :campaign {"" if before is None else "AND bid_at < :before"} ORDER BY id LIMIT :most"""
    return {
        row[0]: PendingOutcome(*row[1:]) for row in session.run(sql, campaign=campaign, before=before, most=most).all()
    }


def remove_lessons(session: Session, ids: Sequence[int]) -> None:
    for start in range(0, len(ids), _IDS_PER_DELETE):
        session.run("DELETE FROM bid_lessons WHERE id IN :ids", ids=ids[start : start + _IDS_PER_DELETE])
