"""Stores the log of bids, and the queue of outcomes that have yet to be learnt from.

Writers hold the campaign's lock. Raw SQL is kept for the hot path of bids and outcomes, and for bulk writes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from recommender.runtime.clock import DAY
from recommender.store.engine.database import Session
from recommender.store.log import impression_log
from recommender.store.tables import bid_lessons, bids, campaigns

_OPEN = bids.c.settled == sa.literal_column("0")  # a bound 0 would miss the partial index on open bids


class BidRow(NamedTuple):
    """Holds a row of `bids`. `day` is the one whose budget the bid draws on."""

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
    """Holds outcomes at one bid that wait to be learnt from. A click without a trial corrects a miss."""

    location: str
    bid: float
    bid_at: float
    trials: int
    clicks: int
    revenue: float | None


_SELECT = f"SELECT {', '.join(BidRow._fields)} FROM bids"


def use_indexes(session: Session) -> None:
    """Make PostgreSQL use indexes for the rest of this transaction.

    It would otherwise keep the plans that it made while the log was empty, which scan it whole.
    """
    if session.postgresql:
        session.run("SET LOCAL enable_seqscan = off")


def add(session: Session, rows: Sequence[BidRow]) -> None:
    """Write new bids to the log."""
    session.insert("bids", BidRow._fields, rows)


def find(session: Session, ids: Sequence[str]) -> dict[str, BidRow]:
    """Return the bids with these ids, by id."""
    return {row.id: BidRow(*row) for row in session.for_ids(f"{_SELECT} WHERE id IN :ids", ids)}


def campaigns_of(session: Session, ids: Sequence[str]) -> dict[str, str]:
    """Return the campaign of each of these bids, by the bid's id."""
    return dict(session.for_ids("SELECT id, campaign FROM bids WHERE id IN :ids", ids))


def by_request(session: Session, campaign: str, request_ids: Sequence[str]) -> dict[str, BidRow]:
    """Return a campaign's bids that answered these requests, by request id."""
    sql = f"{_SELECT} WHERE campaign = :campaign AND request_id IS NOT NULL AND request_id IN :ids"
    return {row.request_id: BidRow(*row) for row in session.for_ids(sql, request_ids, campaign=campaign)}


def of_day(session: Session, campaign: str, day: int) -> list[BidRow]:
    """Return a day's bids, oldest first. Ids begin with the time, so their index finds the place to start."""
    after = next(impression_log.new_ids(max(day * DAY - 1, 0)))
    return _read(session, bids.select().where(bids.c.id > after).filter_by(campaign=campaign, day=day).order_by("id"))


def settle(session: Session, rows: Sequence[BidRow]) -> None:
    """Store the outcomes of bids that are in the log."""
    if rows:  # This takes two statements for all of them, where an UPDATE would take one for each.
        session.run("DELETE FROM bids WHERE id IN :ids", ids=[row.id for row in rows])
        add(session, rows)


def lapse(session: Session, campaign: str, now: float, release: bool, most: int) -> list[BidRow]:
    """Settle as misses up to `most` open bids whose window has closed, and return them as they were.

    With `release`, they no longer reserve any of the budget.
    """
    overdue = bids.select().where(bids.c.campaign == campaign, _OPEN, bids.c.settles_at <= now)
    rows = _read(session, overdue.order_by("settles_at").limit(most))
    sql = "UPDATE bids SET settled = 1, reserved = :reserved WHERE id IN :ids"
    session.change_ids(sql, [row.id for row in rows], reserved=int(not release))
    return rows


def queue_outcomes(session: Session, campaign: str, outcomes: Sequence[PendingOutcome]) -> None:
    """Queue outcomes for the job to learn from."""
    session.insert("bid_lessons", ("campaign", *PendingOutcome._fields), [(campaign, *one) for one in outcomes])


def with_work(session: Session, now: float) -> list[str]:
    """Return the campaigns that have queued outcomes, or bids to lapse."""
    queued = sa.exists(bid_lessons.c.id).where(bid_lessons.c.campaign == campaigns.c.id)
    overdue = sa.exists().where(bids.c.campaign == campaigns.c.id, _OPEN, bids.c.settles_at <= now)
    return list(session.run(sa.select(campaigns.c.id).where(queued | overdue).order_by("id")).scalars())


def waiting(session: Session, campaign: str) -> tuple[int, int, float | None]:
    """Return how many outcomes are queued, how many bids are open, and when the first of those was made."""
    queued = sa.select(sa.func.count()).where(bid_lessons.c.campaign == campaign).scalar_subquery()
    query = sa.select(queued, sa.func.count(), sa.func.min(bids.c.bid_at)).where(bids.c.campaign == campaign, _OPEN)
    return tuple(session.run(query).one())


def queued_outcomes(session: Session, campaign: str, before: float | None, most: int) -> dict[int, PendingOutcome]:
    """Return queued outcomes by id, in the order of their bids. `before` bounds the time of the bid."""
    query = sa.select(*bid_lessons.c["id", *PendingOutcome._fields]).filter_by(campaign=campaign)
    query = query.where(sa.true() if before is None else bid_lessons.c.bid_at < before)
    rows = session.run(query.order_by("bid_at", "id").limit(most))
    return {number: PendingOutcome._make(fields) for number, *fields in rows.all()}


def remove_outcomes(session: Session, ids: Sequence[int]) -> None:
    """Take outcomes that have been learnt from off the queue."""
    session.change_ids("DELETE FROM bid_lessons WHERE id IN :ids", ids)


def _read(session: Session, query: sa.Select[*tuple[Any, ...]]) -> list[BidRow]:
    return [BidRow(*row) for row in session.run(query.with_only_columns(*bids.c[BidRow._fields])).all()]
