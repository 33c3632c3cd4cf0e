"""Stores campaigns: their options, what they have learnt, and their totals by day.

`lock`, `day` and `save_days` are raw SQL, because they are on the hot path of every bid.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import sqlalchemy as sa

from recommender.store.engine.database import Session
from recommender.store.tables import campaign_days, campaigns


class StoredCampaign(NamedTuple):
    """Holds a campaign's options and its encoded beliefs.

    Requests read `plans`, reports read `outlook`, and only learning reads `memory`, which can be large.
    """

    options: str
    outlook: bytes
    plans: bytes
    memory: bytes


@dataclass
class Day:
    """Holds the totals of the bids made on one day. `spent` and `reserved` are in millionths."""

    bids: int = 0
    clicks: int = 0
    spent: float = 0.0
    reserved: float = 0.0
    revenue: float = 0.0
    exposure: bytes | None = None  # the summary by which the budget admits bids


class CampaignSummary(NamedTuple):
    """Holds what a report needs of a campaign, with its totals for all time and for today."""

    id: str
    options: str
    outlook: bytes
    total: Day
    today: Day


# It is built once, because bids wait for it whenever the job has changed their campaign.
_FOR_BIDDING = sa.select(*campaigns.c["options", "outlook", "plans"]).filter_by(id=sa.bindparam("id"))
_TODAY = campaign_days.alias("today")
_SUMMED = campaign_days.c["bids", "clicks", "spent", "reserved", "revenue"]
_TOTALS = [sa.cast(sa.func.sum(column), column.type).label(f"total_{column.name}") for column in _SUMMED]
_SUMMARIES = (
    sa.select(*campaigns.c["id", "options", "outlook"], *_TOTALS, _TODAY)
    .outerjoin_from(campaigns, campaign_days, campaign_days.c.campaign == campaigns.c.id)
    .outerjoin(_TODAY, (_TODAY.c.campaign == campaigns.c.id) & (_TODAY.c.day == sa.bindparam("today")))
    .group_by(campaigns.c.id, _TODAY.c.campaign, _TODAY.c.day)
    .order_by(campaigns.c.id)
)


def lock(session: Session, ids: Sequence[str]) -> dict[str, int]:
    """Lock these campaigns against other writers until the transaction ends, and return the versions of those found."""
    sql = f"SELECT id, version FROM campaigns WHERE id IN :ids ORDER BY id {'FOR UPDATE' * session.postgresql}"
    return dict(session.for_ids(sql, sorted(ids)))


def get(session: Session, campaign: str) -> tuple[int, StoredCampaign] | None:
    """Return a campaign's version and contents, or None if there is no such campaign."""
    row = session.run(campaigns.select().filter_by(id=campaign)).first()
    return None if row is None else (row.version, StoredCampaign(row.options, row.outlook, row.plans, row.memory))


def for_bidding(session: Session, campaign: str) -> tuple[str, bytes, bytes]:
    """Return a campaign's options, outlook and plans."""
    return tuple(session.run(_FOR_BIDDING, id=campaign).one())


def save(session: Session, campaign: str, version: int, stored: StoredCampaign) -> bool:
    """Store a campaign if it still has that version, and tell whether it did. One that does not exist has version 0."""
    values, unchanged = {"version": 1, **stored._asdict()}, campaigns.c.version == version
    return session.upsert(campaigns, {"id": campaign}, values, unchanged, version=version + 1)


def day(session: Session, campaign: str, number: int) -> Day:
    """Return a day's totals, which are zero if it has had no bid."""
    sql = """SELECT bids, clicks, spent, reserved, revenue, exposure FROM campaign_days
        WHERE campaign = :campaign AND day = :day"""
    return Day(*session.run(sql, campaign=campaign, day=number).first() or ())


def save_days(session: Session, campaign: str, changed: Mapping[int, Day]) -> None:
    """Store the totals of these days, in place of any earlier ones."""
    sql = """
        INSERT INTO campaign_days (campaign, day, bids, clicks, spent, reserved, revenue, exposure)
        VALUES (:campaign, :day, :bids, :clicks, :spent, :reserved, :revenue, :exposure)
        ON CONFLICT (campaign, day) DO UPDATE SET bids = :bids, clicks = :clicks, spent = :spent,
            reserved = :reserved, revenue = :revenue, exposure = excluded.exposure"""
    for number, totals in changed.items():
        session.run(sql, campaign=campaign, day=number, **vars(totals))


def listings(session: Session, today: int, campaign: str | None = None) -> list[CampaignSummary]:
    """Return the options and totals of all campaigns, or of one."""
    rows = session.run(_SUMMARIES if campaign is None else _SUMMARIES.where(campaigns.c.id == campaign), today=today)
    return [CampaignSummary(row.id, row.options, row.outlook, _day(row, "total_"), _day(row, "")) for row in rows]


def _day(row: Any, prefix: str) -> Day:
    """Make a day of the columns with this prefix, which are null where there has been no bid."""
    stored = {field.name: row._mapping.get(prefix + field.name) for field in fields(Day)}
    return Day(**{name: value for name, value in stored.items() if value is not None})
